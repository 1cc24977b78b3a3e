//! A function's blocks as text, in their new order.

use super::Hot;
use crate::assemble::Fragment;
use crate::function::Destination;
use crate::select::{demangle, name_of};
use crate::survey::Survey;
use crate::x86_64::disassemble;

pub fn listing(survey: &Survey, hot: &Hot, fragments: &[Fragment], sizes: &[u32]) -> String {
    let (function, counts) = (&hot.function, &hot.counts);
    let name = demangle(&name_of(survey, function.id));
    let mut lines = vec![format!(
        "function {} at {:#x}, entered {} times",
        name.escape_debug(),
        function.address(),
        counts.entries(function)
    )];
    for (number, (fragment, size)) in fragments.iter().zip(sizes).enumerate() {
        lines.push(format!("  fragment {number} ({}, {size} bytes)", format!("{:?}", fragment.area).to_lowercase()));
        for (id, block) in
            fragment.pieces.iter().filter_map(|&piece| Some((piece as usize, function.blocks.get(piece as usize)?)))
        {
            let edges = block.exit.destinations().zip(counts.edges[id]).map(|(to, count)| match to {
                Destination::Block(to) => format!(", {count} to block {to}"),
                Destination::Outside(to) => format!(", {count} to {to:#x}"),
            });
            let kind = if block.is_landing_pad { " (landing pad)" } else { "" };
            lines.push(format!("    block {id}{kind}: count {}{}", counts.blocks[id], edges.collect::<String>()));
            let instructions = [block.body.clone(), block.last.clone()]
                .into_iter()
                .flat_map(|range| disassemble(survey.elf.bytes(range.clone()), range.start));
            lines.extend(instructions.map(|(address, text)| format!("      {address:8x}  {text}")));
        }
    }
    lines.join("\n") + "\n"
}
