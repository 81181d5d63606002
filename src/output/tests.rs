use std::fs::{self, TryLockError};
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::time::Duration;

use super::*;

#[test]
fn an_unfinished_output_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    write_synced(&path, b"old").unwrap();
    Output::create(&path).unwrap().write(b"new").unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn only_what_a_kill_left_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    make_hidden(folder.path(), |name| File::create_new(name)).unwrap().keep().unwrap();
    let others = [".melwave-lock", "mine.tmp"].map(|name| folder.path().join(name));
    others.iter().for_each(|path| fs::write(path, "").unwrap());
    remove_unfinished(folder.path());
    assert!(others.iter().all(|path| path.exists()) && fs::read_dir(&folder).unwrap().count() == 2);
}

#[test]
fn a_reader_keeps_the_file_that_was_replaced_under_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    write(&path, b"old").unwrap();
    let reader = File::open(&path).unwrap();
    write_synced(&path, b"new").unwrap();
    assert_eq!([io::read_to_string(reader).unwrap(), fs::read_to_string(&path).unwrap()], ["old", "new"]);
}

#[test]
fn a_lock_has_one_holder_even_after_its_file_was_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Lock::open(folder.path().join("lock")).unwrap();
    let is_refused = |lock: &mut Lock| matches!(lock.take(Duration::ZERO), Err(TryLockError::WouldBlock));
    let [mut first, mut second] = [open(), open()];
    first.take(Duration::ZERO).unwrap();
    assert!(is_refused(&mut second));
    first.delete().unwrap();
    // A test beside this one may be starting a process, which shares the lock until then.
    second.take(Duration::from_secs(10)).unwrap();
    assert!(is_refused(&mut open()) && second.is_in_place() && !first.is_in_place());
}

#[test]
fn links_are_written_through_even_before_their_target_exists() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, endless] = ["first", "second", "endless"].map(|name| folder.path().join(name));
    for (target, link) in
        [("second".into(), &first), (Path::new("disk").join("file"), &second), ("endless".into(), &endless)]
    {
        symlink(target, link).unwrap();
    }
    write(&first, b"through").unwrap();
    assert!(first.is_symlink() && second.is_symlink());
    assert_eq!(fs::read(folder.path().join("disk/file")).unwrap(), b"through");
    assert!(write(&endless, b"nowhere").is_err());
}

#[test]
fn an_input_is_known_under_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let [input, hard, soft, other] = ["input", "hard", "soft", "other"].map(|name| folder.path().join(name));
    [&input, &other].iter().for_each(|path| fs::write(path, "precious").unwrap());
    fs::hard_link(&input, &hard).unwrap();
    symlink(&input, &soft).unwrap();
    let mut guard = Guard::default();
    guard.protect([&input]);
    for path in [&input, &hard, &soft] {
        assert!(guard.allow_named(path).unwrap_err().to_string().contains("would overwrite the input"));
    }
    assert!(guard.allow_named(&other).is_ok());
    assert!(guard.allow(&other, |_| false, "").unwrap_err().to_string().contains("did not write"));
    assert!(guard.allow_named(&other.join("below/file")).unwrap_err().to_string().contains("is a file"));
}
