//! From `--device-ids` and `--primary` to the devices that a command may open.

use std::cell::OnceCell;

use anyhow::Result;

use super::machine::{Card, Machine, NoGpu, ThisMachine};
use super::member::{DeviceId, ID_FORMS};
use super::member::{Hardware, Member};
use super::{Device, table};
use crate::error::usage;
use crate::observer::Observer;

#[derive(Clone, Debug)]
pub struct Selection {
    /// At least one, in the order of the list.
    pub members: Vec<Member>,
    /// An index into `members`.
    pub primary: usize,
}

impl Selection {
    /// Opens nothing yet.
    pub fn on_this_machine(list: Option<&str>, primary: Option<&str>, observer: &dyn Observer) -> Result<Self> {
        let selection = Self::resolve(&ThisMachine, list, primary)?;
        for card in selection.shared_cards() {
            observer.warn(&format!("GPU {} is listed more than once, which makes it no faster", card.number));
        }
        Ok(selection)
    }

    /// A list of CPUs alone does not even start the CUDA driver.
    pub fn resolve(machine: &dyn Machine, list: Option<&str>, primary: Option<&str>) -> Result<Self> {
        let lookup = Lookup { machine, cards: OnceCell::new() };
        let mut members = match list {
            Some(list) => lookup.list(list)?,
            None => table::existing(machine, lookup.cards().unwrap_or_default()).into_iter().take(1).collect(),
        };
        share_cores(&mut members, machine.cores());
        let primary = primary.map_or(Ok(0), |id| find_primary(&members, id))?;
        Ok(Self { members, primary })
    }

    pub fn open_all(&self) -> Result<Vec<Device>> {
        self.members.iter().map(Member::open).collect()
    }

    /// The cards that the list names more than once.
    fn shared_cards(&self) -> Vec<&Card> {
        let cards: Vec<&Card> = self.members.iter().filter_map(Member::card).collect();
        let is_second = |index: &usize| cards[..*index].iter().filter(|card| **card == cards[*index]).count() == 1;
        (0..cards.len()).filter(is_second).map(|index| cards[index]).collect()
    }
}

fn share_cores(members: &mut [Member], cores: usize) {
    let replicas = members.iter().filter(|member| member.card().is_none()).count();
    for member in members {
        if let Hardware::Cpu { threads, .. } = &mut member.hardware {
            *threads = (cores / replicas).max(1);
        }
    }
}

fn find_primary(members: &[Member], text: &str) -> Result<usize> {
    let found = DeviceId::parse(text).and_then(|id| members.iter().position(|member| member.is_named(&id)));
    found.ok_or_else(|| {
        let mut ids: Vec<&str> = members.iter().map(|member| member.id.as_str()).collect();
        let cause = format!("--primary {text} is not among --device-ids {}", ids.join(","));
        ids.dedup();
        usage(cause, format!("use --primary {}", ids.join(" or --primary ")))
    })
}

struct Lookup<'a> {
    machine: &'a dyn Machine,
    cards: OnceCell<Result<Vec<Card>, NoGpu>>,
}

impl Lookup<'_> {
    fn cards(&self) -> Result<&[Card], &NoGpu> {
        self.cards.get_or_init(|| self.machine.cards()).as_deref()
    }

    fn list(&self, list: &str) -> Result<Vec<Member>> {
        let entries = list.split(',').map(|text| self.entry(text.trim())).collect::<Result<Vec<_>>>()?;
        Ok(entries.concat())
    }

    fn entry(&self, text: &str) -> Result<Vec<Member>> {
        let member = |hardware| vec![Member { id: text.into(), hardware }];
        let id = DeviceId::parse(text).ok_or_else(|| self.wrong(format!("`{text}` is not a device id"), ID_FORMS))?;
        if let DeviceId::Cpu(replica) = id {
            return Ok(member(Hardware::Cpu { replica, threads: 1 }));
        }
        let cards = self.cards().map_err(|none| {
            let remedy = format!("use --device-ids cpu, or {}", none.remedy);
            self.wrong(format!("the device id {text} asks for a GPU, but {}", none.reason), &remedy)
        })?;
        let all = cards.iter().map(Member::numbered);
        if id == DeviceId::All {
            return Ok(all.collect());
        }
        match &all.filter(|card| card.is_named(&id)).collect::<Vec<_>>()[..] {
            [only] => Ok(member(only.hardware.clone())),
            [] if text.to_ascii_uppercase().starts_with("MIG-") => {
                let remedy =
                    "a process may see only some slices: choose them with CUDA_VISIBLE_DEVICES, or from this table";
                Err(self.wrong(format!("CUDA shows no slice {text}"), remedy))
            }
            [] => Err(self.wrong(format!("there is no GPU {text}"), "choose an id from this table")),
            several => Err(self.wrong(format!("{text} fits {} GPUs", several.len()), "give more of the UUID")),
        }
    }

    fn wrong(&self, cause: String, remedy: &str) -> anyhow::Error {
        let existing = table::existing(self.machine, self.cards().unwrap_or_default());
        usage(cause, format!("{remedy}\n{}", table::of_members(&existing)))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;
    use crate::audio::testing::{fuzz_cases, mutate};
    use crate::error::Problem;
    use melwave_kernels::random::Random;

    /// Eight cards and two MIG slices, of which the driver shows `visible` as it does under `CUDA_VISIBLE_DEVICES`.
    pub struct Pretended {
        visible: Vec<usize>,
        core_set: &'static str,
        looked: Cell<bool>,
        opened: RefCell<Vec<usize>>,
    }

    impl Pretended {
        pub fn showing(visible: impl IntoIterator<Item = usize>) -> Self {
            let visible = visible.into_iter().collect();
            Self { visible, core_set: "all", looked: Cell::new(false), opened: RefCell::default() }
        }

        pub fn bound_to(self, core_set: &'static str) -> Self {
            Self { core_set, ..self }
        }
    }

    impl Machine for Pretended {
        fn cards(&self) -> Result<Vec<Card>, NoGpu> {
            self.looked.set(true);
            let card = |(number, &index): (usize, &usize)| Card {
                number,
                ordinal: number,
                physical_index: Some(index),
                name: "Pretended".into(),
                uuid: format!("{}-ab{index}0", if index < 8 { "GPU" } else { "MIG" }),
                free_bytes: Some(1 << 30),
                total_bytes: 1 << 31,
            };
            let cards: Vec<Card> = self.visible.iter().enumerate().map(card).collect();
            if cards.is_empty() { Err(NoGpu { reason: "none".into(), remedy: "buy one" }) } else { Ok(cards) }
        }

        fn open(&self, card: &Card) -> Result<Device> {
            self.opened.borrow_mut().push(self.visible[card.ordinal]);
            Device::cpu(1)
        }

        fn cores(&self) -> usize {
            8
        }

        fn core_set(&self) -> String {
            self.core_set.into()
        }
    }

    /// The physical cards that get opened, and the primary's place in the list.
    fn opened(machine: Pretended, list: Option<&str>, primary: Option<&str>) -> (Vec<usize>, usize) {
        let selection = Selection::resolve(&machine, list, primary).unwrap();
        for member in &selection.members {
            member.open_on(&machine).unwrap();
        }
        (machine.opened.take(), selection.primary)
    }

    fn refusal(list: &str, primary: Option<&str>) -> Problem {
        Selection::resolve(&Pretended::showing(0..8), Some(list), primary).unwrap_err().downcast().unwrap()
    }

    #[test]
    fn only_the_listed_cards_of_eight_are_opened() {
        let eight = || Pretended::showing(0..8);
        assert_eq!(opened(eight(), Some("3,4"), Some("4")), (vec![3, 4], 1));
        assert_eq!(opened(eight(), Some("cuda:4, GPU-AB3"), Some("3")), (vec![4, 3], 1));
        assert_eq!(opened(eight(), Some("cpu,7"), None), (vec![7], 0));
        assert_eq!(opened(eight(), Some("all"), Some("GPU-ab5")), ((0..8).collect(), 5));
        assert_eq!(opened(Pretended::showing(7..10), Some("MIG-ab9,1"), Some("mig-ab8")), (vec![9, 8], 1));
        assert_eq!(opened(eight(), None, None), (vec![0], 0));
    }

    #[test]
    fn fuzzed_lists_have_their_primary_among_them_or_are_wrong_usage() {
        let mut random = Random::new("device ids", &[]);
        for _ in 0..fuzz_cases(2000) {
            let [list, primary] = ["cuda:4, GPU-ab3,cpu:1,7", "GPU-ab3"]
                .map(|good| String::from_utf8_lossy(&mutate(good.as_bytes(), &mut random)).into_owned());
            for primary in [None, Some(primary.as_str())] {
                match Selection::resolve(&Pretended::showing(0..8), Some(&list), primary) {
                    Ok(selection) => assert!(selection.primary < selection.members.len(), "{list:?}"),
                    Err(error) => assert_eq!(error.downcast::<Problem>().unwrap().exit_status, 2, "{list:?}"),
                }
            }
        }
    }

    #[test]
    fn numbers_index_the_visible_list() {
        assert_eq!(opened(Pretended::showing([4, 3]), Some("0,1"), Some("0")), (vec![4, 3], 0));
        assert_eq!(opened(Pretended::showing([4, 3]), Some("1"), None), (vec![3], 0));
        assert!(Selection::resolve(&Pretended::showing([4, 3]), Some("3,4"), None).is_err());
    }

    #[test]
    fn cpu_replicas_share_the_cores_and_leave_the_driver_alone() {
        let machine = Pretended::showing(0..8);
        let selection = Selection::resolve(&machine, Some("cpu:0,cpu:1,cpu:2"), Some("cpu:2")).unwrap();
        assert_eq!(selection.members[selection.primary].hardware, Hardware::Cpu { replica: 2, threads: 2 });
        assert!(!machine.looked.get());
    }

    #[test]
    fn without_a_gpu_the_default_is_the_cpu() {
        assert_eq!(Selection::resolve(&Pretended::showing([]), None, None).unwrap().members[0].id, "cpu");
    }

    #[test]
    fn a_card_listed_twice_is_noticed() {
        let selection = Selection::resolve(&Pretended::showing(0..8), Some("1,0,cuda:1,1"), None).unwrap();
        assert_eq!(selection.shared_cards().iter().map(|card| card.number).collect::<Vec<_>>(), [1]);
    }

    #[test]
    fn a_wrong_id_is_answered_with_the_table() {
        for list in ["8", "GPU-ab", "GPU-ff", "MIG-ff", "tpu", "1,,2"] {
            let problem = refusal(list, None);
            assert!(problem.exit_status == 2 && problem.remedy.contains("GPU-ab70"), "{list}");
        }
        let problem = refusal("3,4", Some("2"));
        assert_eq!(problem.cause, "--primary 2 is not among --device-ids 3,4");
        assert_eq!(problem.remedy, "use --primary 3 or --primary 4");
    }
}
