//! Keeps the folders that hold runs to their owner.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const GROUP_AND_OTHERS: u32 = 0o077;
/// Marks a folder that all users share, such as /tmp.
const STICKY: u32 = 0o1000;

/// Makes the folder if it is missing. It is private, and so is whatever this process writes later.
pub fn create_private(folder: &Path) -> io::Result<()> {
    belay_worker::make_new_files_private();
    fs::create_dir_all(folder)?;
    restrict(folder);
    Ok(())
}

/// Shuts other users out of what is there already, and says whether they are shut out.
///
/// That fails for a folder that is shared or is not this user's, as a container's volume may be.
pub fn restrict(path: &Path) -> bool {
    let Ok(mode) = fs::metadata(path).map(|it| it.permissions().mode()) else { return false };
    let private = Permissions::from_mode(mode & !GROUP_AND_OTHERS);
    mode & GROUP_AND_OTHERS == 0
        || (mode & STICKY == 0 && fs::set_permissions(path, private).is_ok())
}
