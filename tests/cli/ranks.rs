//! One process for each device, as launchers start them.

use std::net::TcpListener;
use std::process::Command;

#[cfg(unix)]
use rustix::process::Signal;
use serde_json::Value;

use crate::scene::{ENDLESS, LSTM, Running, Scene, step_of, wait_until};
use crate::support::Melwave;

pub const TORCHRUN: [&str; 4] = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"];
const SRUN: [&str; 4] = ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NODELIST"];
const MPIRUN: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE", "MASTER_ADDR"];
#[cfg(unix)]
const MPICH: [&str; 4] = ["PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE", "MASTER_ADDR"];

/// Starts `ranks` processes with the variables that a launcher would give them.
pub fn launch(variables: [&str; 4], ranks: usize, command: impl Fn(usize) -> Melwave) -> Vec<Running> {
    let free_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let start = |rank: usize| {
        let mut command = command(rank);
        let values = [rank.to_string(), rank.to_string(), ranks.to_string(), "127.0.0.1".into()];
        command.0.envs(variables.into_iter().zip(values)).env("MASTER_PORT", (free_port - 1).to_string());
        Running::start(command)
    };
    (0..ranks).map(start).collect()
}

#[test]
fn ranks_give_the_bits_of_threads_and_only_the_primary_speaks_and_writes() {
    for (variables, flags) in [(TORCHRUN, ""), (SRUN, "--split=layers"), (MPIRUN, LSTM)] {
        let scene = Scene::new();
        let flags = format!("{flags} --steps=4 --device-ids=cpu:0,cpu:1,cpu:2 --primary=cpu:1 --json");
        scene.train("threads", &flags).ok();
        let ranks = launch(variables, 3, |rank| scene.train(&format!("rank-{rank}"), &flags));
        for (rank, running) in ranks.into_iter().enumerate() {
            let (stdout, stderr) = running.ends_with(0);
            if rank == 1 {
                assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap()["primary"], "cpu:1");
            } else {
                assert!(stdout.is_empty() && stderr.is_empty() && !scene.path(&format!("rank-{rank}")).exists());
            }
        }
        scene.assert_identical("rank-1", "threads");
    }
}

#[test]
fn a_killed_rank_ends_the_others_by_name_and_one_device_resumes() {
    let scene = Scene::new();
    let mut ranks = launch(TORCHRUN, 3, |_| scene.train("run", &format!("{ENDLESS} --set=train.checkpoint_every=2")));
    wait_until(|| !scene.checkpoints("run").is_empty());
    drop(ranks.remove(1));
    for running in ranks {
        assert!(running.ends_with(1).1.contains("rank 1 has died"));
    }
    let steps = step_of(scene.checkpoints("run").last().unwrap()) + 2;
    assert!(scene.train("run", &format!("--steps={steps}")).ok().stderr.contains("resuming"));
    assert_eq!(scene.losses("run").len() as u64, steps);
}

#[cfg(unix)]
#[test]
fn a_frozen_rank_ends_the_others_after_the_timeout() {
    let scene = Scene::new();
    let mut ranks = launch(TORCHRUN, 2, |_| {
        let mut command = scene.train("run", ENDLESS);
        command.0.env("MELWAVE_TIMEOUT", "2");
        command
    });
    wait_until(|| !scene.losses("run").is_empty());
    ranks[1].signal(Signal::STOP);
    assert!(ranks.remove(0).ends_with(1).1.contains("rank 1 has been silent for 2 s"));
}

#[cfg(unix)]
#[test]
fn a_rank_that_blocks_on_its_log_ends_the_others_after_the_stall_timeout() {
    use std::io::Write;

    use rustix::fs::{OFlags, fcntl_setfl};

    let (scene, (_unread, mut log)) = (Scene::new(), std::io::pipe().unwrap());
    fcntl_setfl(&log, OFlags::NONBLOCK).unwrap();
    while log.write(b".").is_ok() {}
    fcntl_setfl(&log, OFlags::empty()).unwrap();
    let mut ranks = launch(MPICH, 2, |rank| {
        let (Melwave(inner), mut shell) = (scene.train("run", ENDLESS), Command::new("sh"));
        shell.args(["-c", ["exec \"$@\" 2>&0", "exec \"$@\""][rank], "sh"]).stdin(log.try_clone().unwrap());
        shell.arg(inner.get_program()).args(inner.get_args()).current_dir(scene.path(""));
        shell.env("MELWAVE_STALL_TIMEOUT", ["1", "600"][rank]);
        Melwave(shell)
    });
    assert!(ranks.remove(1).ends_with(1).1.contains("rank 0 is stuck"));
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs unshare and ip"]
fn machines_meet_at_a_name_that_appears_late_and_is_loopback_on_the_master() {
    let scene = Scene::new();
    let (Melwave(inner), mut machines) = (scene.train("run", "--steps=2 --json"), Command::new("unshare"));
    machines.args(["--map-root-user", "--net", "sh"]).arg(crate::support::in_checkout("tests/cli/two_machines.sh"));
    machines.arg(inner.get_program()).args(inner.get_args()).current_dir(scene.path(""));
    let said = Melwave(machines).ok();
    assert_eq!(serde_json::from_str::<Value>(&said.stdout).unwrap()["devices"].as_array().unwrap().len(), 2);
    assert!(said.stderr.contains("it belongs to another job"), "{}", said.stderr);
}

#[cfg(unix)]
#[test]
fn a_signal_to_any_rank_saves_and_stops_all() {
    let scene = Scene::new();
    let ranks = launch(SRUN, 2, |_| scene.train("run", ENDLESS));
    wait_until(|| !scene.losses("run").is_empty());
    ranks[1].signal(Signal::TERM);
    ranks.into_iter().for_each(|running| drop(running.ends_with(143)));
    assert_eq!(step_of(&scene.checkpoints("run")[0]), scene.losses("run").len() as u64);
}

#[test]
fn ranks_with_different_data_refuse_to_train() {
    let scene = Scene::new();
    for running in launch(MPIRUN, 2, |rank| scene.train_on(["audio", "audio/6.wav"][rank], "run", "--steps=2")) {
        assert!(running.ends_with(2).1.contains("rank 1: the training data differs"));
    }
}

fn assert_launcher_works(program: &str, arguments: &str) {
    let scene = Scene::new();
    scene.train("alone", "--steps=10").ok();
    let (Melwave(inner), mut launcher) = (scene.train("launched", "--steps=10 --json"), Command::new(program));
    launcher.args(arguments.split(' ')).arg(inner.get_program()).args(inner.get_args()).current_dir(scene.path(""));
    let result: Value = serde_json::from_str(&Melwave(launcher).ok().stdout).unwrap();
    assert_eq!(result["devices"].as_array().unwrap().len(), 2);
    scene.assert_agree("launched", "alone");
}

#[test]
#[ignore = "needs PyTorch's torchrun"]
fn two_ranks_under_torchrun_match_one_device() {
    assert_launcher_works("torchrun", "--nproc-per-node 2 --no-python");
}

#[test]
#[ignore = "needs Open MPI"]
fn two_ranks_under_mpirun_match_one_device() {
    assert_launcher_works("mpirun.openmpi", "-n 2 --oversubscribe --allow-run-as-root");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs Open MPI and two cores"]
fn a_rank_that_mpirun_has_bound_keeps_its_threads_and_unbound_ones_divide_them() {
    let scene = Scene::new();
    for (binding, threads) in [("hwthread", ", 4 threads"), ("none", ", 2 threads")] {
        let (Melwave(inner), mut mpirun) = (scene.train(binding, "--steps=1"), Command::new("mpirun.openmpi"));
        mpirun.args(["-n", "2", "--allow-run-as-root", "--use-hwthread-cpus", "--bind-to", binding]);
        mpirun.arg(inner.get_program()).args(inner.get_args()).current_dir(scene.path(""));
        // Stands for the cores that each rank finds, so that two real ones are enough.
        mpirun.env("RAYON_NUM_THREADS", "4");
        let said = Melwave(mpirun).ok().stderr;
        assert_eq!(said.matches(threads).count(), 2, "{said}");
    }
}

#[test]
#[ignore = "needs MPICH"]
fn two_ranks_under_mpich_match_one_device() {
    assert_launcher_works("mpiexec.hydra", "-n 2");
}
