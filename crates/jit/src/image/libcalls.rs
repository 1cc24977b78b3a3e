//! The functions that the code generator may call although the IR does not declare them.
//!
//! The image imports them ahead. One that is missing here still works, as a late import, but that
//! takes a `dlsym`, which a signal handler cannot afford.

const PLAIN: &str = "memcpy memmove memset memcmp bcmp abort __stack_chk_fail __tls_get_addr _Unwind_Resume \
    fegetenv fesetenv fegetmode fesetmode __ashlti3 __ashrti3 __lshrti3 __multi3 __divti3 __udivti3 __modti3 \
    __umodti3 __addtf3 __subtf3 __multf3 __divtf3 __eqtf2 __netf2 __getf2 __gttf2 __letf2 __lttf2 __unordtf2";

const MATH: &str = "acos asin atan atan2 cbrt ceil cos cosh exp exp10 exp2 floor fma fmax fmin fmod frexp ldexp \
    llrint llround log log10 log2 lrint lround modf nearbyint pow remainder rint round roundeven sin sincos sinh \
    sqrt tan tanh trunc";

/// libgcc's names of `_Float16`, `float`, `double`, `long double` and `__float128`.
const FLOATS: [&str; 5] = ["hf", "sf", "df", "xf", "tf"];

pub fn names() -> Vec<String> {
    let mut names: Vec<String> = PLAIN.split(' ').map(String::from).collect();
    names.extend(MATH.split(' ').flat_map(|name| ["", "f", "l"].map(|suffix| format!("{name}{suffix}"))));
    for (index, float) in FLOATS.iter().enumerate() {
        names.push(format!("__powi{float}2"));
        for wider in &FLOATS[index + 1..] {
            names.extend([format!("__extend{float}{wider}2"), format!("__trunc{wider}{float}2")]);
        }
        // The processor converts the other pairs itself.
        for integer in if *float == "tf" { &["si", "di", "ti"][..] } else { &["ti"] } {
            names.extend(["fix", "fixuns"].map(|verb| format!("__{verb}{float}{integer}")));
            names.extend(["float", "floatun"].map(|verb| format!("__{verb}{integer}{float}")));
        }
    }
    names
}
