//! The names that tell labs apart where several run side by side.
//!
//! A lab's name is also the name of its folder under `target/`.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::files;

/// The environment variable that selects a lab by its name.
pub(crate) const LAB_VARIABLE: &str = "PLIMSOLL_LAB";

const DEFAULT_NAME: &str = "lab";

/// Returns the name of the lab that this process works with.
pub(super) fn selected_name() -> String {
    env::var(LAB_VARIABLE).unwrap_or_else(|_| DEFAULT_NAME.to_owned())
}

/// Returns the folder of the lab `name`.
///
/// Starting a lab empties its folder, so any name that could lead to another folder is refused.
pub(super) fn lab_dir(name: &str) -> Result<PathBuf> {
    let is_numbered = name
        .strip_prefix("lab-")
        .is_some_and(|suffix| suffix.parse::<u32>().is_ok());
    ensure!(
        name == DEFAULT_NAME || name == "lab-api" || is_numbered,
        "{LAB_VARIABLE} is {name:?}: write lab, lab-api, or lab- and a number"
    );

    Ok(files::target().join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numbered_lab_has_its_own_folder() {
        assert_eq!(lab_dir("lab-2").unwrap(), files::target().join("lab-2"));
    }

    #[test]
    fn a_name_that_leads_to_another_folder_is_refused() {
        for name in ["", "debug", "lab-logs", "lab-1/.."] {
            assert!(lab_dir(name).is_err(), "{name}");
        }
    }
}
