//! The `holdfast` command, by how much its store holds.

use std::process::{Command, Stdio};

use harness::seconds;

use crate::stores::{Place, STORES};
use crate::table::table;
use crate::{jobs, stuck_runs};

const VERBS: [&str; 4] = ["list runs", "list jobs", "show run", "verify"];

pub fn tables() {
    let lines = STORES[2..]
        .iter()
        .flat_map(|store| VERBS.map(|verb| (*store, verb)));
    let lines =
        Vec::from_iter(lines.filter(|(store, verb)| *verb != "verify" || *store == "journal"));
    let names = Vec::from_iter(lines.iter().map(|(store, verb)| format!("{store}, {verb}")));
    let title = "µs of the command for each run or job, by how many are stored";
    table(title, &[300, 3000, 30_000], &names, |line, count| {
        let ((store, verb), place) = (lines[line], Place::new(lines[line].0));
        let mut command = Command::new(std::env::var_os("HOLDFAST").expect("HOLDFAST names it"));
        command
            .args(verb.split(' '))
            .arg(&place.address)
            .stderr(Stdio::inherit());
        if verb == "list jobs" {
            jobs::schedule(&place.scheduler().build().unwrap(), count, 100);
        } else {
            let runs = stuck_runs(&place, count, 1, 100).runs().unwrap();
            command.args((verb == "show run").then(|| runs[count / 2].id.as_str()));
        }
        let time = seconds(|| {
            let output = command.output().unwrap();
            let printed = output.stdout.iter().filter(|byte| **byte == b'\n').count();
            let is_whole = printed == count + 1 || !verb.starts_with("list");
            assert!(output.status.success() && is_whole, "{store}, {verb}");
        });
        time * 1e6 / count as f64
    });
}
