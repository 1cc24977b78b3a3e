//! A host that loads one program after another. It is alone in its process, as it counts descriptors.

use hotcold_jit::{Input, Jit, Options};

#[test]
fn a_dropped_program_keeps_no_descriptor() {
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    let load = |number: u64| {
        let bytes = format!("define i64 @number() {{ ret i64 {number} }}").into();
        // SAFETY: the module is harmless, and its function has this type.
        unsafe {
            let jit = Jit::new(vec![Input { name: "test.ll".into(), bytes }], Options::default()).unwrap();
            std::mem::transmute::<*const std::ffi::c_void, extern "C" fn() -> u64>(jit.address("number").unwrap())
        }
    };
    let functions: Vec<_> = (0..10).map(load).collect();
    assert!(functions.iter().map(|function| function()).eq(0..10));
    assert_eq!(descriptors(), before);
}
