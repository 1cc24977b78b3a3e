//! What a program is about to call.
//!
//! [`Body::by_block_frequency`] and [`Body::by_sequence`] look at one function. A [`Ranking`]
//! follows a whole run.
//!
//! ```
//! use hotcold_flow::Graph;
//! use hotcold_flow::predict::{Body, Site};
//!
//! // The entry calls function 7, and then, nine times in ten, function 8.
//! let graph = Graph::new(3, &[(0, 1), (0, 2)]);
//! let sites = vec![Site::direct(0, 7), Site::direct(1, 8), Site::direct(2, 9)];
//! let body = Body::new(graph, |_, _| vec![9, 1], sites, 10);
//! assert_eq!(body.by_sequence(), [7, 8]);
//! ```

mod body;
mod ranking;
mod simple;

pub use body::{Body, Site};
pub use ranking::Ranking;
