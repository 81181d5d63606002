//! One process on several devices.

use serde_json::Value;

use crate::scene::{LSTM, Scene, WAVENET};

fn cpus(count: usize) -> String {
    format!("--device-ids={}", (0..count).map(|index| format!("cpu:{index}")).collect::<Vec<_>>().join(","))
}

fn each(result: &Value, key: &str) -> Vec<u64> {
    result["devices"].as_array().unwrap().iter().map(|device| device[key].as_u64().unwrap()).collect()
}

fn assert_all_splits_agree(model: &str, counts: &[usize]) {
    let scene = Scene::new();
    let train = |run: &str, flags: &str| scene.train(run, &format!("{model} --steps=10 --batch-size=7 {flags}")).json();
    train("one", "");
    train("accumulated", "--set=train.micro_batches=3");
    scene.assert_agree("accumulated", "one");
    for &count in counts {
        for split in ["batch", "layers"] {
            let run = format!("{count}-{split}");
            let items = each(&train(&run, &format!("{} --split={split}", cpus(count))), "items");
            scene.assert_agree(&run, "one");
            let shares = if split == "batch" { 7 / count as u64..=7u64.div_ceil(count as u64) } else { 7..=7 };
            assert!(items.len() == count && items.iter().all(|items| shares.contains(items)), "{run}: {items:?}");
        }
    }
}

#[test]
fn a_wavenet_trains_alike_on_any_number_of_replicas() {
    assert_all_splits_agree(WAVENET, &[2, 3, 5]);
}

#[test]
fn an_lstm_with_dropout_and_carried_state_trains_alike_on_any_number_of_replicas() {
    assert_all_splits_agree(LSTM, &[2, 3]);
}

#[test]
fn the_primary_changes_no_bit() {
    for split in ["batch", "layers"] {
        let scene = Scene::new();
        for primary in ["cpu:0", "cpu:2"] {
            let flags = format!("--steps=4 {} --split={split} --primary={primary}", cpus(3));
            assert_eq!(scene.train(primary, &flags).json()["primary"], primary);
        }
        scene.assert_identical("cpu:2", "cpu:0");
    }
}

#[test]
fn spare_devices_idle_with_a_warning() {
    let scene = Scene::new();
    scene.train("one", "--steps=3 --batch-size=2").ok();
    let said = scene.train("three", &format!("--steps=3 --batch-size=2 {} --primary=cpu:2", cpus(3))).ok();
    assert!(said.stderr.contains("1 of 3 devices will idle"), "{}", said.stderr);
    scene.assert_agree("three", "one");
}

#[test]
fn the_basis_and_the_identity_go_to_each_device_once_and_into_no_file() {
    let scene = Scene::new();
    for steps in [1, 100] {
        let flags = format!("--steps={steps} --batch-size=2 --set=train.segment_frames=1 {}", cpus(2));
        assert_eq!(each(&scene.train(&format!("run-{steps}"), &flags).json(), "buffer_uploads"), [2, 2]);
    }
    let values = |bytes: Vec<u8>| {
        let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        tensors.iter().map(|(_, tensor)| tensor.shape().iter().product::<usize>()).sum::<usize>()
    };
    let convolution = 32 * 80 * 5 + 32;
    let projection = 3 * 64 * 33;
    let embedding = 256 * 32;
    let layers = 3 * 64 * 64 + 2 * 32 * 33;
    let skip = 32 * 97;
    let head = 32 * 33 + 256 * 33;
    let weights = convolution + projection + embedding + layers + skip + head;
    let statistics = 2 * 80;
    assert_eq!(values(scene.read("run-1/model.safetensors")), weights + statistics);
    assert_eq!(values(scene.read("run-1/checkpoints/step-00000001.safetensors")), 4 * weights + statistics + 1);
}

#[test]
fn devices_lists_what_a_wrong_id_is_answered_with() {
    let scene = Scene::new();
    let listed = scene.melwave("devices").json();
    let cpu = listed["devices"].as_array().unwrap().last().unwrap();
    assert_eq!(cpu["id"], "cpu");
    assert!(scene.train("run", "--device-ids=99").fails(2).contains(cpu["name"].as_str().unwrap()));
}

#[cfg(target_os = "linux")]
#[test]
fn free_memory_is_what_a_ulimit_leaves() {
    for flag in ["-v", "-d"] {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "ulimit $1 2097152 && exec \"$0\" devices --json"]).arg(crate::support::binary()).arg(flag);
        shell.env("CUDA_VISIBLE_DEVICES", "");
        let listed: Value = serde_json::from_str(&crate::support::Melwave(shell).ok().stdout).unwrap();
        let free = listed["devices"][0]["free_mib"].as_u64().unwrap();
        assert!((1..2048).contains(&free), "{flag}: {free}");
    }
}

#[cfg(feature = "cuda")]
mod gpu {
    use std::collections::BTreeSet;
    use std::process::Command;

    use candle_core::cuda::cudarc::driver::{CudaContext, result};

    use super::*;
    use crate::support::Melwave;

    #[test]
    fn one_card_twice_and_a_mix_with_the_cpu_train_alike() {
        let scene = Scene::new();
        scene.train("cpu", "--steps=3").ok();
        for (ids, split) in [("0", "batch"), ("0,0", "batch"), ("cpu,0", "batch"), ("0,cpu,0", "layers")] {
            scene.train(ids, &format!("--steps=3 --kernels=fused --device-ids={ids} --split={split}")).ok();
            scene.assert_agree(ids, "cpu");
        }
    }

    #[test]
    fn in_a_mix_with_the_cpu_neither_the_primary_nor_a_resume_changes_a_bit() {
        let scene = Scene::new();
        let flags = |primary: &str| format!("--steps=4 --kernels=fused --device-ids=cpu,0 --primary={primary}");
        scene.train("cpu", &flags("cpu")).ok();
        scene.train("gpu", &flags("0")).ok();
        assert_eq!(scene.train("resumed", &flags("0")).arg("--minutes=1e-9").json()["finished"], false);
        scene.train("resumed", &flags("cpu")).ok();
        // The metrics are left out, since the primary validates.
        let [cpu, gpu, resumed] = ["cpu", "gpu", "resumed"].map(|run| scene.read(&format!("{run}/model.safetensors")));
        assert!(gpu == cpu && resumed == cpu);
    }

    /// On eight emulated cards. The short path hides PyTorch's copy of NCCL.
    fn on_eight_cards(mut command: Melwave) -> Melwave {
        command.0.env("EMULATOR_CARDS", "8").env("PATH", "/usr/bin:/bin");
        command
    }

    #[test]
    #[ignore = "needs the emulator"]
    fn only_the_listed_cards_of_eight_get_a_context() {
        let scene = Scene::new();
        for (run, visible, flags, expected) in [
            ("plain", None, "--device-ids=3,4 --primary=4", "34"),
            ("masked", Some("4,3"), "--device-ids=0,1 --primary=0", "34"),
            ("second", Some("4,3"), "--device-ids=1", "3"),
            ("none", None, "--device-ids=cpu", ""),
        ] {
            let mut command = on_eight_cards(scene.train(run, &format!("--steps=1 {flags}")));
            let log = scene.path(&format!("{run}.log"));
            command.0.env("EMULATOR_CONTEXT_LOG", &log).envs(visible.map(|list| ("CUDA_VISIBLE_DEVICES", list)));
            let stderr = command.ok().stderr;
            assert_eq!(stderr.contains("libnccl.so.2 was not found"), expected.len() > 1, "{stderr}");
            let log = std::fs::read_to_string(log).unwrap_or_default();
            assert_eq!(BTreeSet::from_iter(log.split_whitespace()).into_iter().collect::<String>(), expected, "{run}");
        }
    }

    #[test]
    #[ignore = "needs the emulator"]
    fn numbers_follow_the_bus_where_the_driver_puts_another_card_first() {
        let scene = Scene::new();
        let first_uuid = |order: Option<&str>| {
            let mut command = on_eight_cards(scene.melwave("devices"));
            command.0.env("EMULATOR_FASTEST", "5").envs(order.map(|order| ("CUDA_DEVICE_ORDER", order)));
            command.json()["devices"][0]["uuid"].as_str().unwrap()[..6].to_string()
        };
        assert_eq!([None, Some("FASTEST_FIRST")].map(first_uuid), ["GPU-a0", "GPU-a5"]);
    }

    fn use_a_vocoder(can_open: bool) {
        let context = || result::ctx::get_current().ok().flatten();
        let before = context();
        let check = |what: &str| assert_eq!(context(), before, "after {what}");
        let mut options = melwave::Options::default();
        (options.device, options.trust_mels) = (Some("3".into()), true);
        let opened = melwave::Vocoder::with_options("run", &options);
        check("opening");
        assert_eq!(opened.is_ok(), can_open, "{:?}", opened.err());
        let Ok(vocoder) = opened else { return };
        let mel = vec![-4.0; vocoder.mels()];
        assert_eq!(vocoder.speak(&mel).unwrap().len(), vocoder.hop());
        check("speaking");
        vocoder.speak_while(&mel, &|| false).unwrap_err();
        check("being stopped");
        let [mut finished, unfinished] = [vocoder.stream().unwrap(), vocoder.stream().unwrap()];
        check("beginning streams");
        finished.push(&mel).unwrap();
        check("a push");
        finished.finish().unwrap();
        check("finishing a stream");
        drop(unfinished);
        check("dropping a stream");
        drop(vocoder);
        check("dropping the vocoder");
    }

    /// The emulator reads its machine from the environment, so the test starts itself again.
    #[test]
    #[ignore = "needs the emulator"]
    fn a_vocoder_leaves_the_callers_context_as_it_was() {
        if let Ok(can_open) = std::env::var("CAN_OPEN") {
            use_a_vocoder(can_open == "true");
            let _callers_own = CudaContext::new(6).unwrap();
            return use_a_vocoder(can_open == "true");
        }
        let scene = Scene::new();
        scene.train("run", "--steps=1").ok();
        // One fails in opening the card, and the other in loading the model.
        for fault in [None, Some(("MELWAVE_MAX_SHARED_KIB", "1")), Some(("EMULATOR_MIB", "0"))] {
            let mut again = Command::new(std::env::current_exe().unwrap());
            again.args([std::thread::current().name().unwrap(), "--exact", "--ignored"]).current_dir(scene.path(""));
            again.env("CAN_OPEN", fault.is_none().to_string()).envs(fault);
            assert!(on_eight_cards(Melwave(again)).ok().stdout.contains("1 passed"));
        }
    }

    /// A scene on eight emulated cards with an imitated NCCL, whose own settings are in `nccl.conf`.
    struct WithNccl(Scene);

    /// How a rank started NCCL.
    #[derive(Debug)]
    struct Start {
        card: i32,
        stack_mib: i32,
        may_use_nvls: bool,
    }

    impl WithNccl {
        fn new() -> Self {
            let scene = Scene::new();
            let mut compiler = Command::new("g++");
            compiler.args(["-std=c++17", "-shared", "-fPIC", "tests/cli/pretend_nccl.cpp", "-o"]);
            assert!(compiler.arg(scene.path("libnccl.so.2")).status().unwrap().success());
            Self(scene)
        }

        fn train(&self, run: &str, flags: &str, variables: &[(&str, &str)]) -> Melwave {
            let mut command = on_eight_cards(self.0.train(run, flags));
            let libraries = format!("{}:{}", self.0.path("").display(), std::env::var("LD_LIBRARY_PATH").unwrap());
            command.0.env("LD_LIBRARY_PATH", libraries).env("NCCL_CONF_FILE", "nccl.conf");
            command.0.env("PRETEND_NCCL_LOG", format!("{run}.log")).envs(variables.iter().copied());
            command
        }

        fn starts(&self, run: &str) -> Vec<Start> {
            let start = |line: &str| {
                let numbers: Vec<i32> = line.split(' ').map(|word| word.parse().unwrap()).collect();
                Start { card: numbers[0], stack_mib: numbers[1], may_use_nvls: numbers[2] == 1 }
            };
            String::from_utf8(self.0.read(&format!("{run}.log"))).unwrap().lines().map(start).collect()
        }
    }

    #[test]
    #[ignore = "needs the emulator"]
    fn distinct_cards_meet_through_nccl_which_starts_in_their_contexts_on_large_stacks() {
        let nccl = WithNccl::new();
        nccl.0.train("cpu", "--steps=3").ok();
        for split in ["batch", "layers"] {
            let flags = format!("--steps=3 --device-ids=5,3,4 --primary=4 --split={split}");
            assert_eq!(nccl.train(split, &flags, &[]).json()["nccl"], true);
            nccl.0.assert_agree(split, "cpu");
            let starts = nccl.starts(split);
            assert_eq!(BTreeSet::from_iter(starts.iter().map(|start| start.card)), [3, 4, 5].into());
            assert!(starts.iter().all(|start| start.stack_mib >= 8), "{starts:?}");
        }
    }

    #[test]
    #[ignore = "needs the emulator"]
    fn nccl_sums_in_the_switch_only_if_the_user_says_so() {
        let nccl = WithNccl::new();
        for (run, variable, file, expected) in [
            ("default", None, "", false),
            ("others", Some(("NCCL_NVLS_ENABLE", "")), "#NCCL_NVLS_ENABLE=1\nNCCL_DEBUG=WARN\n", false),
            ("variable", Some(("NCCL_NVLS_ENABLE", "1")), "", true),
            ("file", None, "NCCL_DEBUG=WARN\nNCCL_NVLS_ENABLE=1", true),
            ("algorithm", Some(("NCCL_ALGO", "NVLS")), "", true),
        ] {
            std::fs::write(nccl.0.path("nccl.conf"), file).unwrap();
            nccl.train(run, "--steps=1 --device-ids=0,1", variable.as_slice()).ok();
            assert_eq!(Vec::from_iter(nccl.starts(run).iter().map(|start| start.may_use_nvls)), [expected; 2], "{run}");
        }
    }

    #[test]
    #[ignore = "needs the emulator"]
    fn a_failure_of_nccl_names_its_cause_and_the_host_path_goes_on() {
        let nccl = WithNccl::new();
        let flags = "--steps=2 --device-ids=0,1";
        for (fault, cause) in
            [("shm-at-start", "in /dev/shm"), ("shm-at-sum", "in /dev/shm"), ("network", "no socket interface")]
        {
            let said = nccl.train("run", flags, &[("PRETEND_NCCL_FAULT", fault)]).fails(1);
            assert!(said.contains(cause) && said.contains("--no-nccl"), "{said}");
            assert_eq!(said.contains("--shm-size=1g"), fault != "network", "{said}");
        }
        let said = nccl.train("run", flags, &[("PRETEND_NCCL_FAULT", "shm-at-start")]).line("--no-nccl --json").ok();
        assert_eq!(serde_json::from_str::<Value>(&said.stdout).unwrap()["nccl"], false);
        assert!(!said.stderr.contains("libnccl"), "{}", said.stderr);
        nccl.0.train("cpu", "--steps=2").ok();
        nccl.0.assert_agree("run", "cpu");
    }
}
