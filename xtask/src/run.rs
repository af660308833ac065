//! Runs programs, with errors that name the command.

use std::io::{Seek, Write};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

/// Ways to run a [`Command`] to its end.
pub(crate) trait Run {
    /// Shows the output as it comes, and leaves judging the status to the caller.
    fn exit_status(&mut self) -> Result<ExitStatus>;
    /// Shows the output as it comes.
    fn run(&mut self) -> Result<()>;
    /// Returns standard output. Both streams go into the error.
    fn read(&mut self) -> Result<String>;
    /// As [`Run::read`], with `input` on standard input.
    fn read_with(&mut self, input: &str) -> Result<String>;
}

impl Run for Command {
    fn exit_status(&mut self) -> Result<ExitStatus> {
        self.status()
            .with_context(|| format!("cannot start `{}`", describe(self)))
    }

    fn run(&mut self) -> Result<()> {
        let status = self.exit_status()?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        capture(self.stdin(Stdio::null()))
    }

    fn read_with(&mut self, input: &str) -> Result<String> {
        // Unlike a pipe, a file cannot fill up while nobody reads the output.
        let mut file = tempfile::tempfile().context("cannot create a temporary file")?;
        file.write_all(input.as_bytes())?;
        file.rewind()?;
        capture(self.stdin(file))
    }
}

fn capture(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot start `{}`", describe(command)))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "`{}` failed ({}):\n{stdout}{}",
        describe(command),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(stdout)
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words
        .map(|word| word.to_string_lossy())
        .collect::<Vec<_>>()
        .join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_carries_the_command_its_status_and_its_complaint() {
        let error = Command::new("sh")
            .args(["-c", "tr a-z A-Z >&2; exit 3"])
            .read_with("no luck");
        let error = error.unwrap_err().to_string();
        assert_eq!(
            error,
            "`sh -c tr a-z A-Z >&2; exit 3` failed (exit status: 3):\nNO LUCK"
        );
    }
}
