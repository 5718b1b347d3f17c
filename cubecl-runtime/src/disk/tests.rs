use super::*;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};
use tempfile::tempdir;

fn entry(folder: &Path, key: &str) -> CacheEntry {
    CacheEntry::within(folder, &[b"test", key.as_bytes()], MAX_BYTES)
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder.join("kernels")).unwrap().map(|file| file.unwrap().path()).collect()
}

#[test]
fn the_format_is_the_documented_one() {
    let folder = tempdir().unwrap();
    entry(folder.path(), "ab").write(b"code");
    let [path] = &files(folder.path())[..] else { panic!("there is not one file") };
    let (heading, body) = ("cubecl-kernel 1\n4 2\ntestab", "cubecl-kernel 1\n4 2\ntestabcode");
    assert_eq!(path.file_name().unwrap(), &*(hash(heading.as_bytes()) + ".bin"));
    assert_eq!(fs::read_to_string(path).unwrap(), body.to_owned() + &hash(body.as_bytes()));
    assert_eq!(entry(folder.path(), "ab").read().unwrap(), b"code");
    assert_eq!(CacheEntry::within(folder.path(), &[b"testa", b"b"], MAX_BYTES).read(), None);
}

#[test]
fn a_damaged_or_misplaced_file_is_a_miss() {
    let folder = tempdir().unwrap();
    let [own, other] = ["a", "b"].map(|key| entry(folder.path(), key));
    [&own, &other].iter().for_each(|entry| entry.write(b"code"));
    let whole = fs::read(&own.path).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    let damaged = (0..whole.len()).flat_map(|at| [whole[..at].to_vec(), flipped(at)]);
    for contents in damaged.chain([fs::read(&other.path).unwrap()]) {
        fs::write(&own.path, &contents).unwrap();
        assert_eq!(own.read(), None, "{contents:?}");
    }
    own.write(b"again");
    assert_eq!(own.read().unwrap(), b"again");
}

#[test]
fn a_cache_that_cannot_be_written_costs_nothing_else() {
    // Permissions do not stop the superuser; a file in the folder's place does.
    let file = tempfile::NamedTempFile::new().unwrap();
    entry(file.path(), "a").write(b"code");
    assert_eq!(entry(file.path(), "a").read(), None);
}

#[test]
fn what_was_used_longest_ago_goes_first() {
    let folder = tempdir().unwrap();
    let [a, b, c] = [b"a", b"b", b"c"].map(|key| CacheEntry::within(folder.path(), &[key], 2500));
    let abandoned = a.path.with_extension("1.partial");
    [&a, &b].iter().for_each(|entry| entry.write(&[0; 1000]));
    fs::write(&abandoned, [0; 100]).unwrap();
    for (path, age) in [(&abandoned, 300), (&a.path, 200), (&b.path, 100)] {
        let then = SystemTime::now() - Duration::from_secs(age);
        File::options().write(true).open(path).unwrap().set_modified(then).unwrap();
    }
    a.read().unwrap();
    c.write(&[0; 1000]);
    assert_eq!(
        [&a.path, &b.path, &c.path, &abandoned].map(|path| path.exists()),
        [true, false, true, false]
    );
}

const WRITERS_FOLDER: &str = "CUBECL_TEST_WRITERS_FOLDER";
const PAYLOAD_BYTES: usize = 1 << 20;

/// As a child of this test, it writes until it is killed.
#[test]
fn processes_that_are_killed_while_writing_leave_whole_entries() {
    if let Some(folder) = std::env::var_os(WRITERS_FOLDER) {
        for turn in 0..10_000 {
            entry(folder.as_ref(), "a").write(&vec![turn as u8; PAYLOAD_BYTES]);
            eprintln!("written");
        }
        return;
    }
    let (folder, name) = (tempdir().unwrap(), std::thread::current().name().unwrap().to_owned());
    let is_mid_write = || files(folder.path()).len() > 1;
    let start = || {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args([&name, "--exact", "--nocapture"]).env(WRITERS_FOLDER, folder.path());
        child.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    // A file left over shows that a kill landed within a write.
    for attempt in 0.. {
        assert!(attempt < 200, "no write was interrupted");
        let mut writers = [start(), start()];
        for writer in &mut writers {
            BufReader::new(writer.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        }
        while !is_mid_write() {}
        writers.iter_mut().for_each(|writer| writer.kill().unwrap());
        writers.iter_mut().for_each(|writer| _ = writer.wait().unwrap());
        let payload = entry(folder.path(), "a").read().unwrap();
        assert_eq!(payload, vec![payload[0]; PAYLOAD_BYTES]);
        if is_mid_write() {
            break;
        }
    }
}

#[test]
#[cfg(unix)]
fn code_for_the_host_comes_only_from_the_users_own_folder() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    let folder = tempdir().unwrap();
    let (open, own) = (|| entry(folder.path(), "a").made_private(), folder.path().join("native"));
    open().unwrap().write(b"code");
    let kept = open().unwrap();
    assert_eq!(kept.read().unwrap(), b"code");
    assert_eq!(fs::metadata(&own).unwrap().mode() & 0o777, 0o700);
    for (mode, is_trusted) in [(0o770, false), (0o707, false), (0o700, true)] {
        fs::set_permissions(&own, fs::Permissions::from_mode(mode)).unwrap();
        assert_eq!(open().is_some(), is_trusted, "{mode:o}");
    }
    // Only the superuser can give a file away.
    if chown(&kept.path, Some(1), None).is_ok() {
        assert_eq!(kept.read(), None);
        chown(&own, Some(1), None).unwrap();
        assert!(open().is_none());
    }
}
