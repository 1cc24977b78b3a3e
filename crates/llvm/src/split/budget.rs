//! Keeping a module's code and unwind tables within the `growth` option.
//!
//! Outlining a region saves hot bytes, and adds bytes to the whole: a call, and a share of a new
//! function with its unwind entry. Regions that repeat each other are merged, which can give bytes
//! back. We look for the lowest price, in hot bytes saved for each byte added, at which the regions
//! that are worth it fit into the budget together.

use hotcold_ir::{Cfg, Module, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::merge;
use super::plan::{Plan, Region};
use crate::report::Report;
use crate::size;

/// A module with less code has no budget, since that would not pay for one function.
const SMALL_MODULE: i64 = 2048;
/// What the module with `main` may always add. That lets a small program gain, and costs a large one little.
const PROGRAM_ALLOWANCE: i64 = 1024;
/// About half of what one more function adds. Without it, each module would leave that much unused.
const ROUNDING: i64 = 40;
/// Passing and testing the selector of a combined function.
const SELECTOR: i64 = 8;
/// Larger regions are mostly merged even if they pass other constants to their calls.
const LARGE_REGION: i64 = 48;
/// Prices are fractions with this denominator.
const PRICE_UNIT: i64 = 64;
const HIGHEST_PRICE: i64 = 1 << 16;

/// The number of a plan, and that of a region in it.
type RegionId = (usize, usize);

/// A region, and the bytes that outlining it saves in hot code and adds to the whole.
struct Member {
    id: RegionId,
    saved: i64,
    added: i64,
}

impl Member {
    /// `code` is what the region adds to the function that it moves to.
    fn new(id: RegionId, region: &Region, code: i64) -> Self {
        Self { id, saved: region.size - region.cost, added: region.whole_cost() + code - region.size }
    }

    fn worth(&self, price: i64) -> i64 {
        self.saved * PRICE_UNIT - self.added * price
    }
}

/// Regions that would end up in one function: copies of each other, or the rest of one parent's.
struct Family {
    /// The bytes that this function adds as soon as it exists.
    shared: i64,
    members: Vec<Member>,
}

impl Family {
    /// The members that are worth the price, if together they also pay for their function.
    fn chosen(&self, price: i64) -> impl Iterator<Item = &Member> {
        let worthy = self.members.iter().filter(move |member| member.worth(price) >= 0);
        let pays = worthy.clone().map(|member| member.worth(price)).sum::<i64>() >= self.shared * price;
        worthy.filter(move |_| pays)
    }

    fn added(&self, price: i64) -> i64 {
        let added = self.chosen(price).map(|member| member.added).reduce(|sum, added| sum + added);
        added.map_or(0, |added| added + self.shared)
    }
}

/// Drops the regions that do not fit into `growth` thousandths of the module, of which some bytes are
/// `spent` already.
pub fn enforce(module: Module, plans: &mut [(&Cfg, Plan)], growth: u64, spent: i64, report: &mut Report) {
    let module_size = size::of_module(module);
    if module_size < SMALL_MODULE {
        return;
    }
    let has_main = module.find(b"main").is_some_and(|main| main.is_defined_here());
    let least = if has_main && growth > 0 { PROGRAM_ALLOWANCE } else { 0 };
    let budget = size::thousandths(module_size, growth).max(least) + ROUNDING - spent;
    let families = families(plans);
    let (mut price, mut enough) = (0, HIGHEST_PRICE);
    while price < enough {
        let middle = (price + enough) / 2;
        match families.iter().map(|family| family.added(middle)).sum::<i64>() <= budget {
            true => enough = middle,
            false => price = middle + 1,
        }
    }
    if price == 0 {
        return;
    }
    let mut chosen = FxHashSet::default();
    // Families that are just not worth the price take what the others leave, which matters where many tie.
    let mut left = budget - families.iter().map(|family| family.added(price)).sum::<i64>();
    for family in &families {
        let extra = family.added(price - 1) - family.added(price);
        let fits = extra <= left;
        left -= if fits { extra } else { 0 };
        chosen.extend(family.chosen(price - i64::from(fits)).map(|member| member.id));
    }
    for (number, (cfg, plan)) in plans.iter_mut().enumerate() {
        for (position, region) in std::mem::take(&mut plan.regions).into_iter().enumerate() {
            if chosen.contains(&(number, position)) {
                plan.regions.push(region);
            } else {
                report.missed("OverBudget", cfg.block(region.nodes[0]).landmark(), || {
                    let name = cfg.function.display_name();
                    format!("cold code stays in {name}: {region}, and regions that gain more have used up growth")
                });
            }
        }
    }
}

fn families(plans: &[(&Cfg, Plan)]) -> Vec<Family> {
    let mut copies: FxHashMap<Outline, Vec<RegionId>> = FxHashMap::default();
    for (number, (cfg, plan)) in plans.iter().enumerate() {
        for (position, region) in plan.regions.iter().enumerate() {
            copies.entry(outline(cfg, region)).or_default().push((number, position));
        }
    }
    // Outlines hold addresses, which must not decide the order.
    let mut copies: Vec<Vec<RegionId>> = copies.into_values().collect();
    copies.sort_unstable();

    let (parent, region) = (|id: RegionId| plans[id.0].0.function, |id: RegionId| &plans[id.0].1.regions[id.1]);
    // With a profile, LLVM compiles cold blocks for size, and merges about half of their repeats itself.
    let unsaved = |id| parent(id).entry_count().map_or(0, |_| region(id).size / 2);
    let rest = |(cfg, _): &(&Cfg, Plan)| Family { shared: size::of_new_function(cfg.function), members: Vec::new() };
    let mut families: Vec<Family> = plans.iter().map(rest).collect();
    for ids in copies {
        let first = ids[0];
        if ids.len() == 1 {
            families[first.0].members.push(Member::new(first, region(first), region(first).size + SELECTOR));
        } else {
            families.push(Family {
                shared: size::of_new_function(parent(first)) + region(first).size - unsaved(first),
                members: ids.into_iter().map(|id| Member::new(id, region(id), unsaved(id))).collect(),
            });
        }
    }
    families
}

/// A region's opcodes, which of their operands are the same, and their constants. Regions with one
/// outline will mostly be merged.
type Outline = (Vec<usize>, Vec<Value>);

fn outline(cfg: &Cfg, region: &Region) -> Outline {
    let ((mut code, mut constants), mut locals) = (Outline::default(), FxHashMap::default());
    for at in region.nodes.iter().flat_map(|&node| cfg.block(node).body()).filter(|at| !at.is_lifetime_marker()) {
        code.push(at.opcode() as usize);
        for (index, operand) in at.operands().enumerate() {
            let may_differ = || region.size > LARGE_REGION && merge::is_variable(at, index, operand);
            if operand.is_local() {
                let next = locals.len();
                code.push(*locals.entry(operand).or_insert(next));
            } else if operand.is_constant() && !may_differ() {
                constants.push(operand);
            }
        }
    }
    (code, constants)
}
