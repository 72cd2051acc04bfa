//! Starts each job once those that it waits for have come far enough, and all that it needs is free.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crossbeam_channel::Sender;

use crate::model::Cancel;
use crate::policy::order::{self, Node, Rank, Until};

/// How much a job takes of each limited thing, by that thing's position among the limits.
pub type Needs = Vec<usize>;

/// Why a job never started.
#[derive(Debug, Clone, Copy)]
pub enum Blocked {
    /// This job, which it depends on, didn't complete.
    By(usize),
    Stopped,
}

pub trait Jobs: Sync {
    /// Does a job and those that it takes along, and returns whether each completed.
    fn run(&self, turn: &Turn) -> Vec<(usize, bool)>;

    /// It waits for nothing but its needs now.
    fn runnable(&self, job: usize);

    fn not_executed(&self, job: usize, why: Blocked);
}

/// A running job's line to the board.
pub struct Turn<'a> {
    pub job: usize,
    tell: &'a Sender<(usize, Message)>,
}

impl Turn<'_> {
    /// Lets its successors start before it ends.
    pub fn ready(&self) {
        drop(self.tell.send((self.job, Message::Ready)));
    }

    /// Takes over those of `jobs` that could start now. They reserve nothing.
    pub fn take_along(&self, jobs: Vec<usize>) -> Vec<usize> {
        let (answer, taken) = crossbeam_channel::bounded(1);
        drop(self.tell.send((self.job, Message::TakeAlong(jobs, answer))));
        taken.recv().unwrap_or_default()
    }
}

enum Message {
    Ready,
    TakeAlong(Vec<usize>, Sender<Vec<usize>>),
    Ended(Vec<(usize, bool)>),
    Panicked(Box<dyn std::any::Any + Send>),
}

struct Board<'a, J> {
    nodes: &'a [Node],
    jobs: &'a J,
    successors: Vec<Vec<(usize, Until)>>,
    /// For each job that is queued, how many others it still waits for.
    queued: BTreeMap<usize, usize>,
    runnable: BTreeSet<(Rank, usize)>,
    /// The running jobs that have not released their successors.
    unready: BTreeSet<(Rank, usize)>,
}

/// Runs every job that is not `done`. None may need more than `limits`.
///
/// A job takes all its needs at once and asks for no more, so none can wait for another while holding what that one needs.
pub fn run(nodes: &[Node], needs: &[Needs], limits: &[usize], done: &[bool], cancel: &Cancel, jobs: &impl Jobs) {
    let waits = |job: usize| (job, nodes[job].after.keys().filter(|&&before| !done[before]).count());
    let queued = (0..nodes.len()).filter(|&job| !done[job]).map(waits).collect();
    let mut board = Board {
        nodes,
        jobs,
        successors: order::successors(nodes),
        queued,
        runnable: BTreeSet::new(),
        unready: BTreeSet::new(),
    };
    (0..nodes.len()).for_each(|job| board.promote(job));
    let (mut free, mut running, (tell, heard)) = (limits.to_vec(), 0, crossbeam_channel::unbounded());
    std::thread::scope(|scope| {
        loop {
            while let Some(job) = board.next(
                |job| needs[job].iter().zip(&free).all(|(need, free)| need <= free),
                free[0] > 0 && !cancel.is_cancelled(),
            ) {
                free.iter_mut().zip(&needs[job]).for_each(|(free, need)| *free -= need);
                running += 1;
                let tell = &tell;
                scope.spawn(move || {
                    let ended = catch_unwind(AssertUnwindSafe(|| jobs.run(&Turn { job, tell })));
                    drop(tell.send((job, ended.map_or_else(Message::Panicked, Message::Ended))));
                });
            }
            if running == 0 {
                break;
            }
            match heard.recv().expect("this thread holds a sender") {
                (job, Message::Ready) => board.ready(job),
                (_, Message::TakeAlong(mut wanted, answer)) => {
                    wanted.retain(|&job| board.take(job));
                    drop(answer.send(wanted));
                }
                (job, Message::Ended(outcomes)) => {
                    free.iter_mut().zip(&needs[job]).for_each(|(free, need)| *free += need);
                    running -= 1;
                    outcomes.into_iter().for_each(|(job, completed)| board.ended(job, completed, cancel));
                }
                (_, Message::Panicked(panic)) => {
                    cancel.cancel();
                    // No job may be left waiting for an answer.
                    drop(heard);
                    std::panic::resume_unwind(panic);
                }
            }
        }
    });
    board
        .runnable
        .iter()
        .map(|(_, job)| job)
        .chain(board.queued.keys())
        .for_each(|&job| jobs.not_executed(job, Blocked::Stopped));
}

impl<J: Jobs> Board<'_, J> {
    /// Takes the first runnable job that `fits`. One with a phase waits while a job of an earlier phase can get on.
    fn next(&mut self, fits: impl Fn(usize) -> bool, may_start: bool) -> Option<usize> {
        let earliest = self.runnable.first().into_iter().chain(self.unready.first()).min()?.0.phase();
        let is_due = |rank: &Rank| rank.phase().is_none_or(|phase| Some(phase) == earliest);
        let found = *self.runnable.iter().take_while(|_| may_start).find(|(rank, job)| is_due(rank) && fits(*job))?;
        self.take(found.1).then_some(found.1)
    }

    /// `false` if the job is not runnable.
    fn take(&mut self, job: usize) -> bool {
        let entry = (self.nodes[job].rank, job);
        self.runnable.remove(&entry) && self.unready.insert(entry)
    }

    fn promote(&mut self, job: usize) {
        if self.queued.get(&job) == Some(&0) {
            self.queued.remove(&job);
            self.runnable.insert((self.nodes[job].rank, job));
            self.jobs.runnable(job);
        }
    }

    fn release(&mut self, job: usize, reached: Until) {
        for (next, _) in self.successors[job].clone().into_iter().filter(|(_, until)| *until == reached) {
            self.queued.entry(next).and_modify(|waiting| *waiting -= 1);
            self.promote(next);
        }
    }

    fn ready(&mut self, job: usize) {
        if self.unready.remove(&(self.nodes[job].rank, job)) {
            self.release(job, Until::Ready);
        }
    }

    fn ended(&mut self, job: usize, completed: bool, cancel: &Cancel) {
        if completed {
            self.ready(job);
            return self.release(job, Until::Ended);
        }
        let was_ready = !self.unready.remove(&(self.nodes[job].rank, job));
        let mut blocked: Vec<_> =
            self.successors[job].iter().filter(|(_, until)| !was_ready || *until == Until::Ended).collect();
        while let Some(&(next, _)) = blocked.pop() {
            if self.queued.remove(&next).is_some() {
                self.jobs.not_executed(next, if cancel.is_cancelled() { Blocked::Stopped } else { Blocked::By(job) });
                blocked.extend(&self.successors[next]);
            }
        }
    }
}
