//! Parses the Rust files that its arguments name, and prints how long each is as tokens.

use quote::ToTokens;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for path in std::env::args().skip(1) {
        let tree = syn::parse_file(&std::fs::read_to_string(path)?)?;
        println!("{}", tree.into_token_stream().to_string().len());
    }
    Ok(())
}
