//! The functions to compile ahead, from a record and from the chosen predictor.

use std::collections::VecDeque;

use hotcold_flow::Node;
use hotcold_flow::predict::{Body, Ranking};

use crate::options::Speculation;

pub struct Guesses {
    recorded: VecDeque<Node>,
    predictor: Predictor,
}

enum Predictor {
    Fixed(std::ops::Range<Node>),
    Callees(Callees),
    Ranked(Ranking),
}

/// Queues a function's predicted callees once it has been both entered and read.
struct Callees {
    predict: fn(&Body) -> Vec<Node>,
    predicted: Vec<Vec<Node>>,
    entered: Vec<bool>,
    queue: VecDeque<Node>,
}

impl Callees {
    fn release(&mut self, function: Node) {
        if self.entered[function as usize] {
            self.queue.extend(std::mem::take(&mut self.predicted[function as usize]));
        }
    }
}

impl Guesses {
    pub fn new(mode: Speculation, functions: usize, recorded: VecDeque<Node>) -> Self {
        let callees = |predict| {
            let (predicted, entered) = (vec![Vec::new(); functions], vec![false; functions]);
            Predictor::Callees(Callees { predict, predicted, entered, queue: VecDeque::new() })
        };
        let predictor = match mode {
            Speculation::None => Predictor::Fixed(0..0),
            Speculation::All => Predictor::Fixed(0..functions as Node),
            Speculation::BlockFrequency => callees(Body::by_block_frequency),
            Speculation::Sequence => callees(Body::by_sequence),
            Speculation::Ranked => Predictor::Ranked(Ranking::new(functions)),
        };
        Self { recorded, predictor }
    }

    pub fn needs_bodies(&self) -> bool {
        !matches!(self.predictor, Predictor::Fixed(_))
    }

    pub fn expect(&mut self, function: Node) {
        if let Predictor::Ranked(ranking) = &mut self.predictor {
            ranking.expect(function);
        }
    }

    pub fn learn(&mut self, function: Node, body: Body) {
        match &mut self.predictor {
            Predictor::Fixed(_) => {}
            Predictor::Callees(callees) => {
                callees.predicted[function as usize] = (callees.predict)(&body);
                callees.release(function);
            }
            Predictor::Ranked(ranking) => ranking.learn(function, body),
        }
    }

    pub fn enter(&mut self, function: Node) {
        match &mut self.predictor {
            Predictor::Fixed(_) => {}
            Predictor::Callees(callees) => {
                callees.entered[function as usize] = true;
                callees.release(function);
            }
            Predictor::Ranked(ranking) => ranking.enter(function),
        }
    }

    /// The next guess. It may have been compiled already.
    pub fn take(&mut self) -> Option<Node> {
        self.recorded.pop_front().or_else(|| match &mut self.predictor {
            Predictor::Fixed(rest) => rest.next(),
            Predictor::Callees(callees) => callees.queue.pop_front(),
            Predictor::Ranked(ranking) => ranking.take(),
        })
    }

    /// Whether a guess that has just been read should wait for better ones.
    pub fn put_back(&mut self, function: Node) -> bool {
        match &mut self.predictor {
            Predictor::Ranked(ranking) if self.recorded.is_empty() => ranking.put_back(function),
            _ => false,
        }
    }
}
