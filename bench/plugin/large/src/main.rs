//! `translate ROUNDS SHADER...` takes GLSL shaders through naga, and prints a hash of the results.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};

use naga::back::{hlsl, msl, spv, wgsl};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{ShaderStage, front};

/// GLSL to WGSL, and that to SPIR-V, Metal and HLSL.
fn translate(path: &str, source: &str, hash: &mut DefaultHasher) -> Result<(), Box<dyn Error>> {
    let stage = match path.rsplit('.').next() {
        Some("vert") => ShaderStage::Vertex,
        Some("comp") => ShaderStage::Compute,
        _ => ShaderStage::Fragment,
    };
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    let module = front::glsl::Frontend::default().parse(&stage.into(), source)?;
    let text = wgsl::write_string(&module, &validator.validate(&module)?, wgsl::WriterFlags::empty())?;

    let module = front::wgsl::parse_str(&text)?;
    let info = validator.validate(&module)?;
    spv::write_vec(&module, &info, &Default::default(), None)?.hash(hash);
    msl::write_string(&module, &info, &Default::default(), &Default::default())?.0.hash(hash);
    let mut text = String::new();
    hlsl::Writer::new(&mut text, &Default::default(), &Default::default()).write(&module, &info, None)?;
    text.hash(hash);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let rounds: u32 = arguments.next().ok_or("usage: translate ROUNDS SHADER...")?.parse()?;
    let paths: Vec<String> = arguments.collect();
    let sources = paths.iter().map(std::fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
    let mut hash = DefaultHasher::new();
    for _ in 0..rounds {
        for (path, source) in paths.iter().zip(&sources) {
            translate(path, source, &mut hash)?;
        }
    }
    println!("{:x}", hash.finish());
    Ok(())
}
