//! Cutting a set of blocks into regions.

use crate::dominators::reverse_postorder;
use crate::graph::{Graph, Node};

/// Cuts the chosen reachable blocks into parts that are entered at one block, which comes first.
pub fn single_entry_parts(graph: &Graph, chosen: &[bool]) -> Vec<Vec<Node>> {
    /// After this many rounds every target of a backward edge starts a part, which bounds the work.
    const HOPEFUL_ROUNDS: usize = 4;
    let order = reverse_postorder(graph);
    let mut starts_part = vec![false; graph.node_count()];
    let mut round = 0;
    loop {
        round += 1;
        let mut head: Vec<Option<Node>> = vec![None; graph.node_count()];
        let mut visited = vec![false; graph.node_count()];
        for &node in &order {
            if chosen[node as usize] {
                // Hope that the edges from blocks yet to come will stay inside the part.
                let known = |&&before: &&Node| visited[before as usize] || round > HOPEFUL_ROUNDS;
                let mut heads = graph.predecessors(node).iter().filter(known).map(|&before| head[before as usize]);
                let shared = heads.next().flatten().filter(|&first| heads.all(|other| other == Some(first)));
                head[node as usize] = shared.filter(|_| !starts_part[node as usize]).or(Some(node));
            }
            visited[node as usize] = true;
        }
        let mut settled = true;
        for &node in &order {
            let own = head[node as usize];
            let foreign = |&before: &Node| head[before as usize] != own;
            if own.is_some_and(|own| own != node) && graph.predecessors(node).iter().any(foreign) {
                starts_part[node as usize] = true;
                settled = false;
            }
        }
        if settled {
            return group(&order, &head);
        }
    }
}

/// Groups the reachable blocks that have a class: an edge joins two blocks of the same class.
pub fn components<Class: PartialEq>(graph: &Graph, class: impl Fn(Node) -> Option<Class>) -> Vec<Vec<Node>> {
    let order = reverse_postorder(graph);
    let mut head = vec![None; graph.node_count()];
    for &first in &order {
        let Some(own) = class(first) else { continue };
        let mut stack = vec![first];
        while let Some(node) = stack.pop() {
            if head[node as usize].is_none() && class(node).as_ref() == Some(&own) {
                head[node as usize] = Some(first);
                stack.extend(graph.successors(node).iter().chain(graph.predecessors(node)));
            }
        }
    }
    group(&order, &head)
}

/// The blocks from which some path, maybe an empty one, leads to a goal.
pub fn reaching(graph: &Graph, is_goal: impl Fn(Node) -> bool) -> Vec<bool> {
    let mut reaches = vec![false; graph.node_count()];
    let mut stack: Vec<Node> = graph.nodes().filter(|&node| is_goal(node)).collect();
    while let Some(node) = stack.pop() {
        if !std::mem::replace(&mut reaches[node as usize], true) {
            stack.extend(graph.predecessors(node));
        }
    }
    reaches
}

/// A head comes before its members in `order`.
fn group(order: &[Node], head: &[Option<Node>]) -> Vec<Vec<Node>> {
    let mut groups: Vec<Vec<Node>> = Vec::new();
    let mut number = vec![0; head.len()];
    for &node in order {
        let Some(head) = head[node as usize] else {
            continue;
        };
        if head == node {
            number[node as usize] = groups.len();
            groups.push(Vec::new());
        }
        groups[number[head as usize]].push(node);
    }
    groups
}
