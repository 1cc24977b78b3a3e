//! Orders a function's pieces and divides them into fragments. The entry stays first.

use super::Hot;
use super::options::{SplitOptions, SplitStrategy};
use crate::assemble::{Fragment, Plan};
use crate::body::{Body, End, Piece, PieceId};
use crate::chunk::Area;
use crate::function::Exit;
use hotcold_flow::order::{Item, Link, LinkKind, block_order_score, order_blocks};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What a piece's jumps are taken to need before their order is known.
const JUMP_ESTIMATE: u32 = 3;
const CLEARLY_BETTER: f64 = 1.03;

/// Puts the pieces that ran in their best order, before the others. Returns how many they are.
pub fn order(hot: &Hot, body: &Body, pieces: &mut Vec<PieceId>) -> usize {
    let (ran, never): (Vec<_>, Vec<_>) =
        pieces.iter().partition(|&&id| id == hot.function.entry || body.piece(id).count > 0);
    let mut node_of = vec![None; body.pieces.len()];
    (0..).zip(&ran).for_each(|(node, &id)| node_of[id as usize] = Some(node));
    let items: Vec<Item> = (ran.iter().map(|&id| body.piece(id)))
        .map(|piece| {
            let size = piece.bytes.len() as u32 + JUMP_ESTIMATE;
            Item { size, weight: piece.count.saturating_mul(size.into()) }
        })
        .collect();
    let mut links = Vec::new();
    let mut link = |from: PieceId, to: Option<PieceId>, count, kind| {
        if let Some((from, to)) = node_of[from as usize].zip(to.and_then(|to| node_of[to as usize])) {
            links.push(Link { from, to, count, offset: items[from as usize].size, kind });
        }
    };
    for &id in &ran {
        let end = body.piece(id).end;
        let kind = if matches!(end, End::Branch { .. }) && end.edges().all(|edge| edge.count > 0) {
            LinkKind::Branch
        } else {
            LinkKind::Jump
        };
        end.edges().for_each(|edge| link(id, edge.piece(), edge.count, kind));
    }
    // The profile does not tell a table's jumps apart, so its commonest stands for all.
    let mut dispatchers: Vec<_> = (0..)
        .zip(&hot.function.blocks)
        .filter_map(|(id, block)| match block.exit {
            Exit::Table(table) => Some((table, std::cmp::Reverse(hot.counts.blocks[id as usize]), id)),
            _ => None,
        })
        .collect();
    dispatchers.sort_unstable();
    dispatchers.dedup_by_key(|dispatcher| dispatcher.0);
    for (table, _, from) in dispatchers {
        hot.function.tables[table as usize]
            .blocks
            .iter()
            .for_each(|&to| link(from, Some(to), hot.counts.arrivals[to as usize], LinkKind::Taken));
    }
    let (best, given) = (order_blocks(&items, &links), (0..items.len() as u32).collect::<Vec<_>>());
    // The compiler may have had a broader profile, so its order stays unless ours is clearly better.
    let better = block_order_score(&items, &links, &best) > block_order_score(&items, &links, &given) * CLEARLY_BETTER;
    *pieces = if better { best } else { given }.into_iter().map(|node| ran[node as usize]).chain(never).collect();
    ran.len()
}

/// Divides ordered pieces, of which the first `ran` were executed.
pub fn split(
    hot: &Hot,
    body: &Body,
    pieces: Vec<PieceId>,
    ran: usize,
    main: (Area, u32),
    options: &SplitOptions,
) -> Vec<Fragment> {
    let fragment = |pieces| Fragment::new(Area::Cold, 1, pieces);
    let main = |pieces| Fragment::new(main.0, main.1, pieces);
    let kept = match options.strategy {
        _ if hot.counts.entries(&hot.function) < options.least_entries => pieces.len(),
        SplitStrategy::Profile2 if !hot.counts.ran() => pieces.len(),
        SplitStrategy::Profile2 => ran,
        SplitStrategy::Random2 => {
            1 + xxh3_64_with_seed(&hot.function.address().to_le_bytes(), options.seed) as usize
                % (pieces.len() - 1).max(1)
        }
        SplitStrategy::All => 1,
    };
    let unwind = &hot.function.unwind;
    let is_held_back = |piece: &Piece| match hot.function.needs_one_exception_table {
        true if body.states_of(piece).iter().any(|&(_, state)| unwind.landing_pad(state).is_some()) => true,
        needs_one_table => piece.handles_exceptions && (needs_one_table || !options.exceptions),
    };
    let (held_back, moved): (Vec<PieceId>, Vec<_>) =
        pieces[kept..].iter().partition(|&&id| is_held_back(body.piece(id)));
    if moved.is_empty() {
        return vec![main(pieces)];
    }
    let mut fragments = vec![main([&pieces[..kept], &held_back].concat())];
    if options.strategy == SplitStrategy::All {
        fragments.extend(moved.into_iter().map(|piece| fragment(vec![piece])));
        return fragments;
    }
    fragments.push(fragment(moved));
    if options.strategy == SplitStrategy::Profile2 {
        let whole = vec![main(pieces)];
        let main_size = |fragments: &[Fragment]| {
            u64::from(Plan::new(body, &fragments[..1]).sizes[0]).next_multiple_of(options.alignment.max(1).into())
        };
        if main_size(&whole) <= main_size(&fragments) + u64::from(options.threshold) {
            return whole;
        }
    }
    fragments
}
