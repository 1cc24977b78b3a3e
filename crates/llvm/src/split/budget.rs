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
use crate::options::Options;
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
pub fn enforce(module: Module, plans: &mut [(&Cfg, Plan)], options: &Options, spent: i64, report: &mut Report) {
    let (module_size, growth) = (size::of_module(module), options.growth);
    if module_size < SMALL_MODULE {
        return;
    }
    let has_main = module.find(b"main").is_some_and(|main| main.is_defined_here());
    let least = if has_main && growth > 0 { PROGRAM_ALLOWANCE } else { 0 };
    let budget = size::thousandths(module_size, growth).max(least) + ROUNDING - spent;
    let families = families(plans, options);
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

fn families(plans: &[(&Cfg, Plan)], options: &Options) -> Vec<Family> {
    let (parent, region) = (|id: RegionId| plans[id.0].0.function, |id: RegionId| &plans[id.0].1.regions[id.1]);
    // With a profile, LLVM compiles cold blocks for size, and merges about half of their repeats itself.
    let unsaved = |id| parent(id).entry_count().map_or(0, |_| region(id).size / 2);
    let rest = |(cfg, _): &(&Cfg, Plan)| Family { shared: size::of_new_function(cfg.function), members: Vec::new() };
    let mut families: Vec<Family> = plans.iter().map(rest).collect();
    for (ids, passed) in copies(plans, options) {
        let first = ids[0];
        if ids.len() == 1 && options.combine {
            families[first.0].members.push(Member::new(first, region(first), region(first).size + SELECTOR));
        } else {
            let passing = passed as i64 * size::ADDRESS;
            families.push(Family {
                shared: size::of_new_function(parent(first)) + region(first).size - unsaved(first),
                members: ids.into_iter().map(|id| Member::new(id, region(id), unsaved(id) + passing)).collect(),
            });
        }
    }
    families
}

/// The sets of regions that will be merged, each with the number of constants that its calls then pass.
fn copies(plans: &[(&Cfg, Plan)], options: &Options) -> Vec<(Vec<RegionId>, usize)> {
    let mut alike: FxHashMap<Outline, (Vec<RegionId>, Vec<Vec<Value>>)> = FxHashMap::default();
    let mut copies = Vec::new();
    for (number, (cfg, plan)) in plans.iter().enumerate() {
        for (position, region) in plan.regions.iter().enumerate() {
            if options.merge {
                let (outline, variables) = outline(cfg, region);
                let (ids, rows) = alike.entry(outline).or_default();
                ids.push((number, position));
                rows.push(variables);
            } else {
                copies.push((vec![(number, position)], 0));
            }
        }
    }
    for (ids, rows) in alike.into_values() {
        let passed = merge::varying_columns(&rows).len();
        if merge::is_worth_passing(passed, plans[ids[0].0].1.regions[ids[0].1].size) {
            copies.push((ids, passed));
        } else {
            let mut identical: FxHashMap<Vec<Value>, Vec<RegionId>> = FxHashMap::default();
            rows.into_iter().zip(ids).for_each(|(row, id)| identical.entry(row).or_default().push(id));
            copies.extend(identical.into_values().map(|ids| (ids, 0)));
        }
    }
    // Outlines hold addresses, which must not decide the order.
    copies.sort_unstable();
    copies
}

/// A region's opcodes, which of their operands are the same, and those constants that could not be parameters.
type Outline = (Vec<usize>, Vec<Option<Value>>);

/// Also gives the constants that could.
fn outline(cfg: &Cfg, region: &Region) -> (Outline, Vec<Value>) {
    let ((mut code, mut constants), mut variables, mut locals) = (Outline::default(), Vec::new(), FxHashMap::default());
    for at in region.nodes.iter().flat_map(|&node| cfg.block(node).body()).filter(|at| !at.is_lifetime_marker()) {
        code.push(at.opcode() as usize);
        for (index, operand) in at.operands().enumerate() {
            if operand.is_local() {
                let next = locals.len();
                code.push(*locals.entry(operand).or_insert(next));
            } else if operand.is_constant() {
                let is_variable = merge::is_variable(at, index, operand);
                variables.extend(is_variable.then_some(operand));
                constants.push((!is_variable).then_some(operand));
            }
        }
    }
    ((code, constants), variables)
}
