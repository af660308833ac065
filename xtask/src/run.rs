//! An extension of [`Command`] that runs programs, with errors that name the command line.

use std::io::{Seek, Write};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

/// Ways to run a [`Command`] to its end. All but [`Run::exit_status`] fail if the program does.
pub(crate) trait Run {
    /// Shows the output as it comes, and leaves it to the caller to check the status.
    fn exit_status(&mut self) -> Result<ExitStatus>;

    /// Shows the output as it comes.
    fn run(&mut self) -> Result<()>;

    /// Hides the output. If the program fails, the error has both streams.
    fn run_quietly(&mut self) -> Result<()>;

    /// Returns standard output. If the program fails, the error has both streams.
    fn read(&mut self) -> Result<String>;

    /// Works like [`Run::read`], with `input` on standard input.
    fn read_with(&mut self, input: &str) -> Result<String>;
}

impl Run for Command {
    fn exit_status(&mut self) -> Result<ExitStatus> {
        self.status()
            .with_context(|| format!("cannot start `{}`", command_line(self)))
    }

    fn run(&mut self) -> Result<()> {
        let status = self.exit_status()?;
        ensure!(
            status.success(),
            "`{}` failed ({status})",
            command_line(self)
        );
        Ok(())
    }

    fn run_quietly(&mut self) -> Result<()> {
        self.read()?;
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        self.stdin(Stdio::null());
        capture_stdout(self)
    }

    fn read_with(&mut self, input: &str) -> Result<String> {
        // Unlike a pipe, a file cannot fill up while nobody reads the output.
        let mut input_file = tempfile::tempfile().context("cannot create a temporary file")?;
        input_file.write_all(input.as_bytes())?;
        input_file.rewind()?;

        self.stdin(input_file);
        capture_stdout(self)
    }
}

fn capture_stdout(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot start `{}`", command_line(command)))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);

    ensure!(
        output.status.success(),
        "`{}` failed ({}):\n{stdout}{}",
        command_line(command),
        output.status,
        stderr.trim_end()
    );
    Ok(stdout.into_owned())
}

/// Joins the program and its arguments for a message. Nothing is quoted.
fn command_line(command: &Command) -> String {
    let mut words = vec![command.get_program().to_string_lossy()];
    for argument in command.get_args() {
        words.push(argument.to_string_lossy());
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_has_the_command_line_the_status_and_standard_error() {
        let mut failing = Command::new("sh");
        failing.args(["-c", "tr a-z A-Z >&2; exit 3"]);

        let error = failing.read_with("no luck").unwrap_err();

        assert_eq!(
            error.to_string(),
            "`sh -c tr a-z A-Z >&2; exit 3` failed (exit status: 3):\nNO LUCK"
        );
    }
}
