use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::time::Duration;

use super::*;
use crate::device::member::Hardware;
use crate::device::selection::tests::Pretended;
use crate::error::failure;

fn cpus(list: &str, primary: &str) -> ProcessGroup {
    ProcessGroup::in_process(Selection::resolve(&Pretended::showing([]), Some(list), Some(primary)).unwrap())
}

fn job(ranks: usize, timeout: u64) -> impl Fn(usize) -> RankEnv {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let timeout = Duration::from_secs(timeout);
    move |rank| RankEnv { timeout, ..RankEnv::on_loopback(rank, ranks, port) }
}

fn join(env: &RankEnv, settings: &str, observer: &dyn Observer) -> Result<ProcessGroup> {
    let own = RankDevice::choose(&Pretended::showing([]), env, Some("cpu:0,cpu:1,cpu:2"), Some("cpu:1"))?;
    ProcessGroup::across_processes(env, own, settings, observer)
}

#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Observer for Warnings {
    fn warn(&self, message: &str) {
        self.0.lock().unwrap().push(message.into());
    }
}

fn at_once<T: Send>(ranks: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..ranks).map(|rank| scope.spawn(move || work(rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

const SUMS_AND_NEIGHBOURS: [[f32; 3]; 3] = [[0.0, 3.0, 1.0], [0.0, 3.0, 2.0], [0.0, 3.0, 0.0]];

/// In f32 these three terms give 0 in list order and 1 when the large ones meet first.
fn sum_and_pass_around(group: &ProcessGroup) -> Result<Vec<Vec<f32>>> {
    group.run(
        |device, collective| Ok((device, collective)),
        |(device, collective)| {
            let rank = collective.endpoint.rank;
            let mut buffer = device.upload(&[[1.0, 1e8, -1e8][rank], rank as f32])?;
            collective.sum(&mut [&mut buffer])?;
            let total = buffer.to_vec()?;
            collective.send((rank + 2) % 3, &device.upload(&[rank as f32])?)?;
            collective.receive((rank + 1) % 3, &mut buffer)?;
            Ok([total, buffer.to_vec()?].concat())
        },
    )
}

#[test]
fn threads_sum_in_list_order_whichever_is_primary() {
    for primary in ["cpu:0", "cpu:2"] {
        assert_eq!(sum_and_pass_around(&cpus("cpu:0,cpu:1,cpu:2", primary)).unwrap(), SUMS_AND_NEIGHBOURS);
    }
}

#[test]
fn ranks_sum_in_list_order_and_reach_each_other_through_rank_0() {
    let job = job(3, 20);
    let results = at_once(3, |rank| {
        let group = join(&job(rank), "", &Silent).unwrap();
        assert_eq!(group.primary, 1);
        group.together(|| sum_and_pass_around(&group)).unwrap()
    });
    assert_eq!(results.concat(), SUMS_AND_NEIGHBOURS);
}

fn fail_at_rank_2(group: &ProcessGroup, fail: fn() -> anyhow::Error) -> anyhow::Error {
    let work = |endpoint: &mut Endpoint| if endpoint.rank == 2 { Err(fail()) } else { endpoint.sum(vec![1.0]) };
    group.together(|| group.run(|_, collective| Ok(collective.endpoint.clone()), work)).unwrap_err()
}

#[test]
fn a_failing_replica_takes_the_others_down_with_its_message() {
    let on_fire = || failure("on fire", "fetch water");
    let problem: Problem = fail_at_rank_2(&cpus("cpu:0,cpu:1,cpu:2", "cpu:0"), on_fire).downcast().unwrap();
    assert_eq!((&*problem.cause, &*problem.remedy), ("device cpu:2: on fire", "fetch water"));

    let panicked = fail_at_rank_2(&cpus("cpu:0,cpu:1,cpu:2", "cpu:0"), || panic!("on purpose"));
    assert_eq!(panicked.to_string(), "device cpu:2: internal error");

    let job = job(3, 20);
    let errors = at_once(3, |rank| fail_at_rank_2(&join(&job(rank), "", &Silent).unwrap(), on_fire).to_string());
    assert_eq!(errors, ["rank 2: on fire"; 3]);
}

/// Rank 1 does `work` while the others wait for it, in one process and then in three.
fn with_busy_rank_1(work: impl Fn(&ProcessGroup) + Sync) -> Vec<Result<Vec<Vec<f32>>>> {
    let job = job(3, 20);
    at_once(4, |rank| {
        let group = if rank == 3 { cpus("cpu:0,cpu:1,cpu:2", "cpu:1") } else { join(&job(rank), "", &Silent).unwrap() };
        let group = group.with_watchdog(Duration::from_secs(1)).unwrap();
        let step = |endpoint: &mut Endpoint| {
            (endpoint.rank == 1).then(|| work(&group));
            endpoint.sum(vec![1.0])
        };
        group.together(|| group.run(|_, collective| Ok(collective.endpoint.clone()), step))
    })
}

#[test]
fn a_stuck_rank_ends_the_others_by_name() {
    let results = with_busy_rank_1(|group| drop(group.exchange.wait_for_failure()));
    for (result, name) in results.into_iter().zip(["rank 1", "rank 1", "rank 1", "device cpu:1"]) {
        assert_eq!(result.unwrap_err().to_string(), format!("{name} is stuck: it made no progress for 1 s"));
    }
}

#[test]
fn a_slow_validation_may_outlast_the_deadline() {
    let results = with_busy_rank_1(|group| {
        for _ in 0..250 {
            group.watching(&Silent).go_on().unwrap();
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    assert_eq!(results.into_iter().flat_map(Result::unwrap).collect::<Vec<_>>(), [[3.0]; 6]);
}

#[test]
fn a_missing_rank_is_named_to_those_that_came() {
    let job = job(3, 2);
    for error in at_once(2, |rank| join(&job(rank), "", &Silent).err().unwrap().to_string()) {
        assert!(error.starts_with("rank 2 did not join"), "{error}");
    }
}

#[test]
fn strangers_other_jobs_and_other_configs_are_turned_away_and_the_job_goes_on() {
    let job = job(2, 20);
    let warnings = Warnings::default();
    let refusal = |env: &RankEnv, settings| join(env, settings, &Silent).err().unwrap().to_string();
    let sizes = at_once(2, |rank| {
        let _silent = (rank == 1).then(|| {
            assert!(refusal(&RankEnv { job: "other".into(), ..job(1) }, "ours").contains("another job"));
            let call = || TcpStream::connect(("127.0.0.1", job(1).port)).unwrap();
            let mut stranger = call();
            stranger.write_all(b"GET / HTTP/1.1\r\n").unwrap();
            assert_eq!(wire::read(&mut stranger, 1000).unwrap().kind, wire::Kind::Failure);
            assert!(refusal(&job(1), "theirs").contains("another config"));
            assert!(refusal(&RankEnv { ranks: 3, ..job(1) }, "ours").contains("has 2 ranks"));
            call()
        });
        let group = join(&job(rank), "ours", &warnings).unwrap();
        group.together(|| Ok(group.ranks.len())).unwrap()
    });
    assert_eq!(sizes, [2, 2]);
    assert!(warnings.0.lock().unwrap()[1].contains("not a melwave rank"));
}

#[test]
fn rank_0_never_listens_on_every_network() {
    let error = join(&RankEnv { host: "0.0.0.0".into(), ..job(2, 1)(0) }, "", &Silent).err().unwrap();
    assert!(error.to_string().contains("every network"));
}

#[test]
fn a_rank_takes_the_device_at_its_local_rank() {
    let choose = |visible: &[usize], local_rank, list, primary| {
        let own =
            RankDevice::choose(&Pretended::showing(visible.to_vec()), &job(4, 1)(local_rank), list, primary).ok()?;
        Some((own.member.card()?.physical_index?, own.may_be_primary))
    };
    let eight = [0, 1, 2, 3, 4, 5, 6, 7];
    assert_eq!(choose(&eight, 2, None, None), Some((2, false)));
    assert_eq!(choose(&eight, 0, Some("3,4"), Some("4")), Some((3, false)));
    assert_eq!(choose(&eight, 1, Some("3,4"), Some("4")), Some((4, true)));
    assert_eq!(choose(&eight, 2, Some("3,4"), None), None);
    assert_eq!(choose(&[6], 3, None, None), Some((6, true)), "as under srun --gpus-per-task=1");
}

#[test]
fn cores_are_divided_only_among_the_ranks_that_compute_on_them() {
    let job = job(4, 20);
    let bindings = ["socket 0", "socket 1", "socket 0", "socket 1"];
    let threads = at_once(4, |rank| {
        let machine = Pretended::showing([0]).bound_to(bindings[rank]);
        let own = RankDevice::choose(&machine, &job(rank), Some("cpu:0,cpu:1,cpu:2,0"), None).unwrap();
        let group = ProcessGroup::across_processes(&job(rank), own, "", &Silent).unwrap();
        group.together(|| Ok(())).unwrap();
        match group.local[0].1.hardware {
            Hardware::Cpu { threads, .. } => Some(threads),
            Hardware::Gpu(_) => None,
        }
    });
    assert_eq!(threads, [Some(4), Some(8), Some(4), None]);
}

#[test]
fn nccl_is_for_distinct_whole_gpus_alone() {
    for list in ["3,4", "3", "3,3", "3,4,3", "cpu,3,4", "MIG-ab8,MIG-ab9", "3,MIG-ab8"] {
        let selection = Selection::resolve(&Pretended::showing(0..10), Some(list), None).unwrap();
        assert_eq!(ProcessGroup::in_process(selection).could_use_nccl(), list == "3,4", "{list}");
    }
}
