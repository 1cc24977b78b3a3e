// `glslang ROUNDS SHADER...` compiles GLSL shaders to SPIR-V, and prints a hash of the results.
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "SPIRV/GlslangToSpv.h"
#include "glslang/Public/ResourceLimits.h"
#include "glslang/Public/ShaderLang.h"

static bool compile(const std::string &path, const std::string &source, std::vector<unsigned> &words) {
  std::string suffix = path.substr(path.rfind('.'));
  EShLanguage stage = suffix == ".vert" ? EShLangVertex : suffix == ".comp" ? EShLangCompute : EShLangFragment;
  auto rules = EShMessages(EShMsgSpvRules | EShMsgVulkanRules);
  const char *text = source.c_str();
  glslang::TShader shader(stage);
  shader.setStrings(&text, 1);
  shader.setAutoMapBindings(true);
  shader.setAutoMapLocations(true);
  shader.setEnvInput(glslang::EShSourceGlsl, stage, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_1);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_3);
  if (!shader.parse(GetDefaultResources(), 100, false, rules)) return false;
  glslang::TProgram program;
  program.addShader(&shader);
  if (!program.link(rules) || !program.mapIO()) return false;
  glslang::GlslangToSpv(*program.getIntermediate(stage), words);
  return true;
}

int main(int count, char **arguments) {
  if (count < 2) return 2;
  std::vector<std::string> paths(arguments + 2, arguments + count), sources;
  for (const std::string &path : paths) {
    std::ifstream file(path);
    sources.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  glslang::InitializeProcess();
  unsigned long hash = 0;
  for (int round = std::atoi(arguments[1]); round > 0; round--)
    for (size_t index = 0; index < paths.size(); index++) {
      std::vector<unsigned> words;
      if (!compile(paths[index], sources[index], words)) return 1;
      for (unsigned word : words) hash = hash * 31 + word;
    }
  std::printf("%lx\n", hash);
}
