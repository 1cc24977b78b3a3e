// Exercises the parts of node that care about native frames: the collector, the compilers, exceptions, threads.
const { createHash } = require("crypto");
const { Worker } = require("worker_threads");
const zlib = require("zlib");

let sum = 0;
for (let round = 0; round < 300; round++) {
  const items = Array.from({ length: 2000 }, (_, n) => ({ n, text: `item ${n * round}` }));
  items.sort((a, b) => a.text.localeCompare(b.text));
  sum += JSON.parse(JSON.stringify(items)).filter((item) => /(\d)\1/.test(item.text)).length;
  try {
    JSON.parse("{" + round);
  } catch (error) {
    sum += error.stack.split("\n").length;
  }
  if (round % 50 === 0) global.gc();
}
try {
  (function overflow() { overflow(); })();
} catch (error) {
  console.log(error.name);
}
// A module whose only function loads from outside its memory, which the engine catches as a signal.
const wasm = Buffer.from("0061736d010000000105016000017f030201000503010001070501016600000a09010700417f2802000b", "hex");
try {
  new WebAssembly.Instance(new WebAssembly.Module(wasm)).exports.f();
} catch (error) {
  console.log(error.message);
}
const text = zlib.inflateSync(zlib.deflateSync(String(7n ** 20000n)));
new Worker("require('worker_threads').parentPort.postMessage(6 * 7)", { eval: true }).on("message", (answer) => {
  console.log(sum, answer, createHash("sha256").update(text).digest("hex"));
});
