//! Paths within a workspace are relative and separated by `/`. The root's path is empty.

/// Where commands find the workspace. It is not /workspace, which is often the project itself.
pub const WORKSPACE_ROOT: &str = "/sandbox/workspace";
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4000;

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

/// Returns the folders that hold the path, outermost first, without the root.
pub fn ancestors(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}

/// Whether the path is below the root, has no `.`, `..` or empty part, and is valid on Linux.
pub fn is_canonical(path: &str) -> bool {
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= MAX_NAME_BYTES;
    path.len() <= MAX_PATH_BYTES && !path.contains('\0') && path.split('/').all(is_name)
}

/// Whether a part of the path would mean `.git` on any file system that may check it out.
pub fn is_in_git_folder(path: &str) -> bool {
    path.split(['/', '\\']).any(|name| {
        let is_skipped_by_macos = |c: &char| {
            matches!(*c as u32, 0x200c..=0x200f | 0x202a..=0x202e | 0x206a..=0x206f | 0xfeff)
        };
        let before_stream = name.chars().take_while(|c| *c != ':');
        let name: String = before_stream.filter(|c| !is_skipped_by_macos(c)).collect();
        let name = name.trim_end_matches(['.', ' ']);
        name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("git~1")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_git_folder_is_known_by_its_other_names() {
        for path in [".git", "a/.GIT/config", ".git. /x", "GIT~1/x", ".g\u{200c}it", "a\\.git"] {
            assert!(is_in_git_folder(path), "{path}");
        }
        for path in [".gitignore", ".github/ci.yml", "a.git/x", "git"] {
            assert!(!is_in_git_folder(path), "{path}");
        }
    }
}
