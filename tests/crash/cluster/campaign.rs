//! Seeded rounds of failures. In each, the cluster serves under a handicap, takes a blow on top of
//! it, and recovers.

use fastrand::Rng;

use super::lab::{Lab, NODES};
use super::network::Cut;
use crate::campaign::{seed_context, seeds, small_sizes};
use crate::support::{Context, Result};

const ROUNDS: u32 = 5;
/// Each step of a round comes after up to this many confirms and other answers.
const MAX_ANSWERS: u64 = 600;

#[derive(Clone, Copy, Debug)]
enum Handicap {
    None,
    Down,
    Wiped,
    Paused,
    Drained,
    Isolated(Cut),
    LinkDown(Cut),
}

#[derive(Clone, Copy, Debug)]
enum Blow {
    None,
    Kill,
    PowerCut,
    /// SIGTERM, to a node other than the one with the handicap.
    HandOver,
}

#[derive(Debug)]
struct Round {
    node: usize,
    handicap: Handicap,
    blow: Blow,
    /// One, two or all nodes.
    struck: Vec<usize>,
    answers: [u64; 2],
}

#[test]
fn crashes_power_cuts_and_partitions_lose_nothing_that_was_confirmed() -> Result<()> {
    for seed in seeds()? {
        let mut rng = Rng::with_seed(seed);
        let sizes = small_sizes(&mut rng);
        let rounds = Vec::from_iter((0..ROUNDS).map(|_| Round::draw(&mut rng)));
        eprintln!("seed {seed} with {sizes:?}");
        let outcome = Lab::run(rng, sizes, async |lab| {
            lab.start_load().await?;
            for round in rounds {
                eprintln!("{round:?}");
                let outcome = round.play(lab).await;
                outcome.with_context(|| format!("{round:?}"))?;
            }
            Ok(())
        });
        outcome.with_context(|| seed_context(seed))?;
    }
    Ok(())
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Round {
    fn draw(rng: &mut Rng) -> Self {
        use Handicap::{Down, Drained, Isolated, LinkDown, Paused, Wiped};
        let cut = pick(rng, &[Cut::Full, Cut::Inbound, Cut::Outbound]);
        let (none, isolated, link) = (Handicap::None, Isolated(cut), LinkDown(cut));
        let handicaps = [none, Down, Wiped, Paused, Drained, isolated, isolated, link];
        let (kill, power_cut) = (Blow::Kill, Blow::PowerCut);
        let blows = [Blow::None, kill, power_cut, power_cut, Blow::HandOver];
        let mut struck = Vec::from_iter(0..NODES);
        rng.shuffle(&mut struck);
        struck.truncate(rng.usize(1..=NODES));
        Self {
            node: rng.usize(..NODES),
            handicap: pick(rng, &handicaps),
            blow: pick(rng, &blows),
            struck,
            answers: [rng.u64(..MAX_ANSWERS), rng.u64(..MAX_ANSWERS)],
        }
    }

    async fn play(&self, lab: &mut Lab) -> Result<()> {
        let (node, next, mut standoff) = (self.node, (self.node + 1) % NODES, None);
        lab.load.await_answers(self.answers[0]).await?;
        match self.handicap {
            Handicap::None => {}
            Handicap::Down => lab.cluster[node].kill().await?,
            Handicap::Wiped => {
                // With two disks gone at once, there would be no majority to keep anything.
                lab.cluster.settle().await?;
                lab.cluster[node].wipe().await?;
                lab.cluster[node].spawn().await?;
            }
            Handicap::Paused => lab.cluster[node].pause()?,
            Handicap::Drained => drop(lab.cluster[node].ctl("drain").await?),
            Handicap::Isolated(cut) => standoff = Some(lab.isolate(node, cut).await?),
            Handicap::LinkDown(cut) => lab.network.cut_link(node, next, cut)?,
        }
        lab.load.await_answers(self.answers[1]).await?;
        standoff.map(|standoff| standoff.end()).transpose()?;

        match self.blow {
            Blow::None => {}
            Blow::Kill => lab.kill(&self.struck).await?,
            Blow::PowerCut => lab.cut_power(&self.struck).await?,
            Blow::HandOver => lab.cluster[next].stop().await?,
        }
        match self.handicap {
            _ if !lab.cluster[node].is_running() => {}
            Handicap::Paused => lab.cluster[node].resume()?,
            Handicap::Drained => drop(lab.cluster[node].ctl("revive").await?),
            _ => {}
        }
        lab.recover().await?;
        if matches!(self.handicap, Handicap::Wiped) {
            lab.cluster.settle().await?;
        }
        Ok(())
    }
}
