//! Parses, translates and prints regular expressions; one in fifty is malformed.

use regex_syntax::hir::literal::Extractor;

fn main() {
    let (mut bytes, mut errors) = (0, 0);
    for id in 0..2000 {
        let ending = if id % 50 == 49 { "(open[a-" } else { "$" };
        let pattern = format!(
            r"^(GET|PUT) /item{id}/(?<name>[a-z0-9._]+)(?:\?[^#&]{{2,9}})*(?i:end){ending}"
        );
        match regex_syntax::parse(&pattern) {
            Ok(tree) => {
                bytes += tree.to_string().len();
                bytes += Extractor::new().extract(&tree).len().unwrap_or(0);
            }
            Err(error) => errors += error.to_string().len(),
        }
    }
    println!("{bytes} bytes, {errors} bytes of errors");
}
