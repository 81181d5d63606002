use proptest::prelude::*;

use super::*;

fn launch(variables: &str) -> Result<Option<RankEnv>> {
    let pairs: Vec<_> = variables.split_whitespace().filter_map(|pair| pair.split_once('=')).collect();
    RankEnv::from_variables(&|name| pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
}

const SRUN: &str = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_STEP_NODELIST=gpu[07-08] \
                        SLURM_JOB_ID=41 SLURM_STEP_ID=0";

#[test]
fn srun_needs_nothing_more() {
    let found = launch(SRUN).unwrap().unwrap();
    assert_eq!((found.rank, found.ranks, found.local_rank, &*found.host, &*found.job), (5, 8, 1, "gpu07", "41.0"));
    assert_ne!(found.port, launch(&SRUN.replace("=41", "=42")).unwrap().unwrap().port);
}

#[test]
fn a_batch_script_or_a_single_rank_is_on_its_own() {
    assert_eq!(launch("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=41").unwrap(), None);
    assert_eq!(launch(&format!("RANK=0 WORLD_SIZE=1 {SRUN}")).unwrap(), None);
}

#[cfg(target_os = "linux")]
#[test]
fn a_slurm_shell_is_on_its_own_and_the_tasks_that_it_starts_are_ranks() {
    let shell = SRUN.replace("PROCID=5", "PROCID=0") + " SLURM_PTY_PORT=4040";
    assert_eq!(launch(&shell).unwrap(), None);
    assert_eq!(launch(&format!("{shell} PMI_RANK=0 PMI_SIZE=8")).unwrap(), None);
    assert_eq!(launch(&format!("{SRUN} SLURM_PTY_PORT=4040")).unwrap().unwrap().rank, 5);

    let mut script = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    for task in [std::process::id(), script.id()] {
        assert_eq!(launch(&format!("{shell} SLURM_TASK_PID={task}")).unwrap().unwrap().ranks, 8);
    }
    script.wait().unwrap();
}

#[test]
fn mpich_starts_ranks_and_srun_only_imitates_it() {
    let hydra = "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2";
    for variables in [hydra.into(), format!("{hydra} {SRUN}"), "PMI_RANK=1 PMI_SIZE=2 MASTER_ADDR=a".into()] {
        let found = launch(&variables).unwrap().unwrap();
        assert_eq!((found.rank, found.ranks), (1, 2), "{variables}");
    }
    assert_eq!(launch(&format!("PMI_RANK=5 PMI_SIZE=8 {SRUN}")).unwrap(), launch(SRUN).unwrap());
}

#[test]
fn only_a_job_that_is_known_to_fit_one_machine_counts_as_such() {
    let is_one_machine = |variables: &str| launch(variables).unwrap().unwrap().is_one_machine;
    assert!(is_one_machine(&SRUN.replace("gpu[07-08]", "gpu07")) && !is_one_machine(SRUN));
    assert!(is_one_machine("RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=a"));
    assert!(!is_one_machine("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a"));
}

#[test]
fn the_inner_launcher_wins() {
    let torchrun = format!("RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 MASTER_ADDR=head MASTER_PORT=29500 {SRUN}");
    let found = launch(&torchrun).unwrap().unwrap();
    assert_eq!((found.rank, found.ranks, &*found.host, found.port), (3, 4, "head", 29501));
    let mpirun = format!("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2 {SRUN}");
    let found = launch(&mpirun).unwrap().unwrap();
    assert_eq!((found.rank, found.ranks, &*found.host), (1, 2, "127.0.0.1"));
}

#[test]
fn wrong_variables_are_named() {
    for (variables, name) in [
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2", "MASTER_ADDR"),
        ("RANK=2 WORLD_SIZE=2", "RANK=2"),
        ("RANK=0 WORLD_SIZE=two", "WORLD_SIZE=two"),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=70000", "MASTER_PORT=70000"),
    ] {
        assert!(launch(variables).unwrap_err().to_string().contains(name), "{variables}");
    }
}

#[test]
fn slurm_host_lists_give_their_first_name() {
    for (hosts, first) in [("a", "a"), ("a-1,b", "a-1"), ("n[9,11-12]", "n9"), ("r[2-3]-g[07,09],x", "r2-g07")] {
        assert_eq!(first_host(hosts), first);
    }
}

proptest! {
    #[test]
    fn any_host_list_gives_one_plain_name(hosts in r"[a-c0-9,\[\]-]{0,20}") {
        prop_assert!(!first_host(&hosts).contains([',', '[', ']']));
    }
}
