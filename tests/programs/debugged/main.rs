//! A program for the tests of debugging. They stop at the lines that are marked.

use std::hint::black_box;

mod ledger {
    pub enum Entry {
        Credit(u64),
        Debit { amount: u64, urgent: bool },
    }

    pub struct Account {
        pub balance: u64,
    }

    #[inline(always)]
    fn fee(amount: u64) -> u64 {
        let share = amount / 7; // stop: compiler's inlining
        share + 1
    }

    #[inline(never)]
    pub fn round(amount: u64, unit: u64) -> u64 {
        amount.wrapping_mul(unit) ^ 5 // stop: hotcold's inlining
    }

    impl Account {
        #[inline(never)]
        pub fn apply(&mut self, entry: &Entry, limit: u64) {
            match *entry {
                Entry::Credit(amount) => self.balance += round(amount, limit), // stop: hot
                Entry::Debit { amount, urgent } => {
                    let cost = fee(amount) + u64::from(urgent);
                    if cost > limit {
                        panic!("{cost} is too much"); // stop: cold
                    }
                    self.balance += cost;
                }
            }
        }
    }
}

fn main() {
    let mut numbers = std::env::args().skip(1).map(|word| word.parse::<i64>().unwrap());
    let (rounds, sign) = (numbers.next().unwrap() as u64, numbers.next().unwrap());
    let mut account = ledger::Account { balance: 0 };
    for round in 0..rounds {
        account.apply(black_box(&ledger::Entry::Credit(round)), black_box(100));
        account.apply(black_box(&ledger::Entry::Debit { amount: round % 50, urgent: true }), black_box(100));
    }
    account.apply(&ledger::Entry::Debit { amount: if sign < 0 { 7000 } else { 7 }, urgent: false }, 100);
    println!("{}", account.balance);
}
