//! `completions`, in a real bash.

use std::process::Command;

use crate::support::{Lake, assert_says, streams};

/// Calls the function that the script registers, as bash does at a tab after the last word.
const PRESS_TAB: &str = r#"
source lakelatch.bash
[[ $(complete -p lakelatch) =~ -F\ ([a-z_]+) ]] || exit 1
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"${BASH_REMATCH[1]}" lakelatch "${@: -1}" "${@: -2:1}" 2>/dev/null
echo "${COMPREPLY[*]}"
"#;

#[test]
fn bash_completes_commands_flags_values_and_files() {
    let lake = Lake::new();
    let (script, _) = lake.text("completions bash", 0);
    lake.write("lakelatch.bash", &script);
    lake.write("march.csv", "");
    for (line, offered) in [
        ("hi", "history"),
        ("coordinator re", "register release"),
        ("load t --par", "--parallelism --partition-by"),
        ("load t --commit ", "two-phase incremental"),
        ("create t --format d", "delta"),
        ("create t --like ma", "march.csv"),
        ("scan t --to ma", "march.csv"),
        ("load t --job ma", "ma"),
        ("load t ma", ""),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["--norc", "-c", PRESS_TAB, "bash", "lakelatch"]).args(line.split(' '));
        let (out, _) = streams(bash.current_dir(lake.path("")).output().unwrap(), 0);
        assert_eq!(out.trim_end(), offered, "{line}");
    }
    // Where nothing is offered, as for that last file, this has bash complete paths itself.
    assert_says(&script, &["-o default"]);
}

#[test]
fn every_shell_has_a_script_which_json_holds_too() {
    let lake = Lake::new();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let (script, _) = lake.text(&format!("completions {shell}"), 0);
        assert_says(&script, &["backfill-batch"]);
        assert_eq!(lake.json(&format!("completions {shell}"))["script"], script);
    }
    let (zsh, _) = lake.text("completions zsh", 0);
    assert_says(&zsh, &["NAMESPACE.NAME:_files -/", "one task:_files'"]);
    lake.fail("completions dos", 2, "usage");
}
