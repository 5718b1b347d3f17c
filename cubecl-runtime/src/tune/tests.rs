mod mock;

use super::*;
use crate::files::hash;
use crate::{Capabilities, DeviceInfo, DeviceKind};
use mock::{Gpu, Plan, fault, gpu_info};
use std::fs;
use std::path::Path;
use std::time::Duration;
use tempfile::tempdir;

const SLOW: Plan = Plan::new("slow", 90);
const FAST: Plan = Plan::new("fast", 50);
const WRONG: Plan = Plan { work: |_, _| Ok(()), ..Plan::new("wrong", 1) };
const REFUSED: Plan = Plan {
    work: |_, _| Err(Error::Unsupported { kernel: "k".into(), reason: "no planes".into() }),
    ..Plan::new("refused", 1)
};
const FAULTY: Plan = Plan {
    work: |gpu, right| {
        *right = true;
        gpu.fail_later(fault());
        Ok(())
    },
    ..Plan::new("faulty", 1)
};

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder.join("autotune")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_fastest_right_candidate_wins() {
    let gpu = Gpu::new(None);
    assert_eq!(gpu.tune("", &[REFUSED, SLOW, WRONG, FAULTY, FAST]), Ok("fast"));
    let runs = gpu.take_runs();
    for dropped in ["refused", "wrong", "faulty"] {
        assert_eq!(runs.iter().filter(|&&run| run == dropped).count(), 1, "{dropped}");
    }
}

#[test]
fn rounds_are_interleaved_and_give_up_on_a_straggler() {
    let gpu = Gpu::new(None);
    gpu.tune("", &[SLOW, FAST, Plan::new("straggler", 500)]).unwrap();
    let mut turns = gpu.take_runs();
    turns.dedup();
    let expected = [["slow", "fast", "straggler"].repeat(1 + 3), ["slow", "fast"].repeat(9)];
    assert_eq!(turns, expected.concat());
}

#[test]
fn long_runs_get_one_round() {
    let work = |_: &Gpu, right: &mut bool| {
        std::thread::sleep(Duration::from_millis(if *right { 1100 } else { 0 }));
        *right = true;
        Ok(())
    };
    let gpu = Gpu::new(None);
    assert_eq!(gpu.tune("", &[FAST, Plan { work, ..SLOW }]), Ok("fast"));
    assert_eq!(gpu.take_runs(), ["fast", "slow", "fast", "slow"]);
}

#[test]
fn a_fault_while_timing_drops_the_candidate() {
    let work = |gpu: &Gpu, right: &mut bool| {
        if std::mem::replace(right, true) {
            gpu.fail_later(fault());
        }
        Ok(())
    };
    assert_eq!(Gpu::new(None).tune("", &[SLOW, Plan { work, ..FAST }]), Ok("slow"));
}

#[test]
fn a_fault_falls_only_on_its_cause() {
    let work = |gpu: &Gpu, right: &mut bool| {
        gpu.fail_later(fault());
        (REFUSED.work)(gpu, right)
    };
    let gpu = Gpu::new(None);
    assert_eq!(gpu.tune("", &[Plan { work, ..REFUSED }, FAST, SLOW]), Ok("fast"));
    gpu.fail_later(fault());
    assert_eq!(gpu.tune("after the caller's own fault", &[FAST, SLOW]), Err(fault()));
}

#[test]
fn with_no_candidate_left_the_error_has_every_reason() {
    let error = Gpu::new(None).tune("n=3", &[WRONG, REFUSED, FAULTY]).unwrap_err().to_string();
    for part in ["n=3", "wrong: its result is wrong", "no planes", &format!("faulty: {}", fault())]
    {
        assert!(error.contains(part), "no {part} in {error}");
    }
}

#[test]
fn a_lost_device_or_full_memory_ends_the_tuning() {
    let lose = |gpu: &Gpu, _: &mut bool| {
        gpu.fail_later(Error::Device("lost".into()));
        Ok(())
    };
    let exhaust = |_: &Gpu, _: &mut bool| Err(Error::out_of_memory(8));
    let gpu = Gpu::new(None);
    let outcome = |work| gpu.tune("", &[Plan { work, ..SLOW }, FAST]);
    assert_eq!(outcome(lose), Err(Error::Device("lost".into())));
    assert_eq!(outcome(exhaust), Err(Error::out_of_memory(8)));
    assert_eq!(gpu.take_runs(), ["slow", "slow"]);
}

#[test]
fn a_busy_timer_is_not_held_against_the_candidates() {
    let gpu = Gpu::new(None);
    let error = gpu.client.time(|| gpu.tune("", &[SLOW, FAST]).map(drop)).unwrap_err();
    assert_eq!(error.to_string(), "the device is already being timed");
    assert_eq!(gpu.tune("", &[SLOW, FAST]), Ok("fast"));
}

#[test]
fn an_empty_list_and_twins_are_refused() {
    let error = |plans| Gpu::new(None).tune("", plans).unwrap_err().to_string();
    assert!(error(&[]).contains("no candidates"));
    assert!(error(&[FAST, SLOW, FAST]).contains("both displayed as `fast`"));
}

#[test]
fn a_checker_takes_the_first_that_passes_and_stores_nothing() {
    let (folder, mut checker) = (tempdir().unwrap(), Capabilities::default());
    checker.is_checker = true;
    let gpu = Gpu::with(gpu_info(), checker, Some(folder.path()));
    for _ in 0..2 {
        assert_eq!(gpu.tune("", &[WRONG, SLOW, FAST]), Ok("slow"));
        assert_eq!(gpu.take_runs(), ["wrong", "slow"]);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_winner_at_width_128_is_not_applied_at_width_126() {
    let folder = tempdir().unwrap();
    let by_width = [(1, Plan::new("x1", 40)), (2, Plan::new("x2", 20)), (4, Plan::new("x4", 10))];
    let tune = |gpu: &Gpu, width: u32| {
        let valid = by_width.iter().filter(|(lanes, _)| width.is_multiple_of(*lanes));
        gpu.tune("up to 128", &valid.map(|&(_, plan)| plan).collect::<Vec<_>>()).unwrap()
    };
    let [first, restarted] = [(); 2].map(|()| Gpu::new(Some(folder.path())));
    for gpu in [&first, &restarted] {
        assert_eq!([128, 126, 127, 128].map(|width| tune(gpu, width)), ["x4", "x2", "x1", "x4"]);
    }
    assert_eq!(restarted.take_runs(), ["x4", "x2", "x1"]);
}

#[test]
fn a_winner_is_kept_for_one_device_question_and_list() {
    let folder = tempdir().unwrap();
    let open = |info| Gpu::posing_as(info, Some(folder.path()));
    let gpu = open(gpu_info());
    assert!(gpu.tunes_anew("a", &[SLOW, FAST]));
    assert!(!open(DeviceInfo { index: 1, ..gpu_info() }).tunes_anew("a", &[SLOW, FAST]));
    assert!(gpu.tunes_anew("b", &[SLOW, FAST]));
    assert!(gpu.tunes_anew("a", &[SLOW, FAST, WRONG]));
    assert!(gpu.tunes_anew("a\ncandidate slow", &[FAST, WRONG]));
    for other in [
        open(DeviceInfo { name: "other".into(), ..gpu_info() }),
        open(DeviceInfo { driver: "2.0".into(), ..gpu_info() }),
        open(DeviceInfo { kind: DeviceKind::Wgpu, ..gpu_info() }),
        Gpu { client: gpu.client.without("math-library").unwrap(), ..gpu.clone() },
    ] {
        assert!(other.tunes_anew("a", &[SLOW, FAST]), "{:?}", other.client.info());
    }
}

#[test]
fn a_damaged_or_newer_file_is_tuned_again_and_replaced() {
    let folder = tempdir().unwrap();
    let tunes_anew = || Gpu::new(Some(folder.path())).tunes_anew("", &[SLOW, FAST]);
    assert!(tunes_anew());
    let path = files(folder.path()).remove(0);
    let good = fs::read_to_string(&path).unwrap();
    let edits = [("winner fast", "winner slow"), ("cubecl-autotune 2\n", "cubecl-autotune 3\n")];
    let edited = edits.map(|(from, to)| good.replace(from, to).into_bytes());
    let truncated = [0, good.len() / 2, good.len() - 1].map(|len| good.as_bytes()[..len].to_vec());
    for bad in edited.into_iter().chain(truncated).chain([vec![0xff; 64]]) {
        fs::write(&path, bad).unwrap();
        assert!(tunes_anew());
        assert_eq!(fs::read_to_string(&path).unwrap(), good);
    }
}

#[test]
fn a_stored_winner_is_of_the_code_that_was_timed() {
    let folder = tempdir().unwrap();
    let tune = |plan| {
        let gpu = Gpu::new(Some(folder.path()));
        (gpu.tune("", &[SLOW, plan]).unwrap(), gpu.take_runs().len() > 2)
    };
    assert_eq!([tune(FAST), tune(FAST)], [("fast", true), ("fast", false)]);
    let edited = Plan { code: "edited", ..FAST };
    assert_eq!([tune(edited), tune(edited)], [("fast", true), ("fast", false)]);
    assert_eq!(tune(FAST), ("fast", false), "problems that share a key may differ in code");
    assert_eq!(tune(Plan { code: "slowed", micros: 99, ..FAST }), ("slow", true));
}

#[test]
fn a_stored_winner_that_has_gone_wrong_is_not_returned() {
    for work in [WRONG.work, FAULTY.work, REFUSED.work] {
        let folder = tempdir().unwrap();
        let tune = |plan| Gpu::new(Some(folder.path())).tune("", &[SLOW, plan]);
        assert_eq!([tune(FAST), tune(Plan { work, ..FAST })], [Ok("fast"), Ok("slow")]);
    }
}

#[test]
fn a_file_of_format_1_is_taken_if_its_winner_is_right() {
    let gpu = Gpu::new(None);
    let heading = format!(
        "cubecl-autotune 1\ncompiler {}\nbackend vulkan\ndevice mock\ndriver 1.0\ncapabilities {}\n\
         name test\nkey n=3\ncandidate slow\ncandidate fast\n",
        env!("CARGO_PKG_VERSION"),
        record::capabilities(gpu.client.capabilities(), DeviceKind::Vulkan),
    );
    let body = format!("{heading}winner slow\n");
    let old_cache = || {
        let folder = tempdir().unwrap();
        let path = folder.path().join(format!("autotune/{}.txt", hash(heading.as_bytes())));
        let contents = format!("{body}checksum {}\n", hash(body.as_bytes()));
        crate::files::write_whole(&path, contents.as_bytes()).map(|()| folder).unwrap()
    };
    let tune = |folder: &Path, plan| Gpu::new(Some(folder)).tune("n=3", &[plan, FAST]).unwrap();
    let (folder, edited) = (old_cache(), Plan { code: "edited", ..SLOW });
    assert_eq!(
        [SLOW, SLOW, edited].map(|plan| tune(folder.path(), plan)),
        ["slow", "slow", "fast"]
    );
    assert_eq!(tune(old_cache().path(), Plan { work: WRONG.work, ..SLOW }), "fast");
}

#[test]
fn the_cache_is_bounded() {
    let folder = tempdir().unwrap();
    let old = folder.path().join("autotune/old.txt");
    crate::files::write_whole(&old, &[]).unwrap();
    let file = fs::File::options().write(true).open(&old).unwrap();
    file.set_len(record::MAX_BYTES).and(file.set_modified(std::time::UNIX_EPOCH)).unwrap();
    let tunes_anew = || Gpu::new(Some(folder.path())).tunes_anew("", &[SLOW, FAST]);
    assert_eq!([tunes_anew(), tunes_anew(), old.exists()], [true, false, false]);
}

#[test]
fn a_cache_that_cannot_be_written_leaves_the_memory() {
    let folder = tempdir().unwrap();
    let open = || Gpu::new(Some(folder.path()));
    open().tune("", &[SLOW, FAST]).unwrap();
    // Permissions do not stop the superuser; a folder in the file's place does.
    let path = files(folder.path()).remove(0);
    fs::remove_file(&path).and_then(|()| fs::create_dir(&path)).unwrap();
    let gpu = open();
    assert!(gpu.tunes_anew("", &[SLOW, FAST]));
    assert!(!gpu.tunes_anew("", &[SLOW, FAST]));
    assert_eq!(files(folder.path()), [path]);
}

#[test]
fn threads_and_clients_may_tune_at_once() {
    let folder = tempdir().unwrap();
    let gpus = [(); 4].map(|()| Gpu::new(Some(folder.path())));
    std::thread::scope(|scope| {
        for gpu in gpus.iter().cycle().take(16) {
            scope.spawn(|| assert_eq!(gpu.tune("", &[FAULTY, SLOW, FAST]), Ok("fast")));
        }
    });
    for gpu in gpus {
        assert!(gpu.take_runs().iter().filter(|&&run| run == "faulty").count() <= 1);
    }
    assert_eq!(files(folder.path()).len(), 1);
    assert!(!Gpu::new(Some(folder.path())).tunes_anew("", &[FAULTY, SLOW, FAST]));
}

#[test]
fn a_candidate_may_itself_tune() {
    let work = |gpu: &Gpu, right: &mut bool| {
        *right = gpu.tune("inner", &[SLOW, FAST])? == "fast";
        Ok(())
    };
    let outer = Plan { work, ..Plan::new("outer", 10) };
    assert_eq!(Gpu::new(None).tune("", &[SLOW, outer]), Ok("outer"));
}

#[test]
fn the_hash_is_fnv_1a() {
    assert_eq!(hash(b"foobar"), "85944171f73967e8");
}
