//! Runs the steps of `action.yml` as GitHub's runner would, with a directory as the Actions cache.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::Value;

use crate::{
    machine::Tool,
    real_packages::create_machine,
    support::{CommandOutput, PROGRAM, Shell},
};

const ACTION_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// One job, which starts with an empty `RUNNER_TEMP`.
struct Job<'a> {
    shell: &'a Shell,
    /// The value of each context property, such as `inputs.cache`.
    context: BTreeMap<String, String>,
    /// The variables that steps have appended to `GITHUB_ENV`.
    variables: BTreeMap<String, String>,
    /// The output of the shell steps.
    log: String,
}

impl<'a> Job<'a> {
    fn new(shell: &'a Shell, inputs: &[(&str, &str)]) -> Self {
        let temp = shell.home.path().join("runner temp");
        shell.run_program(&["rm", "-rf", temp.to_str().unwrap(), ".cache/cudascout"]);
        fs::create_dir(&temp).unwrap();
        let temp = temp.to_str().unwrap();
        let runner = [("runner.os", "Linux"), ("runner.arch", "X64"), ("runner.temp", temp)];
        let inputs = inputs.iter().map(|(name, value)| (format!("inputs.{name}"), *value));
        let context =
            runner.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(inputs);
        let variables = [("RUNNER_TEMP", temp), ("GITHUB_ACTION_PATH", ACTION_DIRECTORY)];
        Self {
            shell,
            context: context.map(|(name, value)| (name, value.to_owned())).collect(),
            variables: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
            log: String::new(),
        }
    }

    fn get_property(&self, name: &str) -> &str {
        self.context.get(name).map_or("", String::as_str)
    }

    /// Replaces each `${{ PROPERTY }}` in the string `template`.
    fn expand_template(&self, template: &Value) -> String {
        let mut parts = template.as_str().unwrap().split("${{ ");
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |text, part| {
            let (name, rest) = part.split_once(" }}").unwrap();
            text + self.get_property(name) + rest
        })
    }

    /// Evaluates comparisons with string literals, joined by `&&`.
    fn evaluate_condition(&self, condition: &str) -> bool {
        condition.split(" && ").all(|comparison| {
            let [name, operator, literal] = Vec::from_iter(comparison.split(' '))[..] else {
                panic!("unsupported condition `{comparison}`");
            };
            (self.get_property(name) == literal.trim_matches('\'')) == (operator == "==")
        })
    }

    /// Runs the action. Returns whether every step succeeded.
    fn run_action(&mut self) -> bool {
        let text = fs::read_to_string(format!("{ACTION_DIRECTORY}/action.yml")).unwrap();
        let action: Value = serde_saphyr::from_str(&text).unwrap();
        for (name, input) in action["inputs"].as_object().unwrap() {
            let default = input["default"].as_str().unwrap().to_owned();
            self.context.entry(format!("inputs.{name}")).or_insert(default);
        }
        action["runs"]["steps"].as_array().unwrap().iter().all(|step| self.run_step(step))
    }

    fn run_step(&mut self, step: &Value) -> bool {
        if step["if"].as_str().is_some_and(|condition| !self.evaluate_condition(condition)) {
            return true;
        }
        let (is_success, outputs) = match step["uses"].as_str() {
            Some(action) => (true, self.run_cache_action(action, &step["with"])),
            None => self.run_shell_step(step),
        };
        for (name, value) in outputs {
            let id = step["id"].as_str().unwrap_or_default();
            self.context.insert(format!("steps.{id}.outputs.{name}"), value);
        }
        is_success
    }

    fn run_cache_action(&self, action: &str, inputs: &Value) -> Vec<(String, String)> {
        let [key, path] = ["key", "path"].map(|name| self.expand_template(&inputs[name]));
        let archive = format!("{key}.tar");
        let is_hit = self.shell.home.path().join(&archive).exists();
        if action.starts_with("actions/cache/save@") {
            self.shell.run_program(&["tar", "cPf", &archive, &path]).assert_exit_code(0);
        } else if is_hit {
            self.shell.run_program(&["tar", "xPf", &archive]).assert_exit_code(0);
        }
        vec![("cache-hit".into(), is_hit.to_string()), ("cache-primary-key".into(), key)]
    }

    fn run_shell_step(&mut self, step: &Value) -> (bool, Vec<(String, String)>) {
        let script = step["run"].as_str().unwrap();
        assert!(!script.contains("${{"), "an expression is expanded into a script: {script}");
        let files = ["GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH"]
            .map(|name| (name, tempfile::NamedTempFile::new().unwrap()));
        let mut command = self.shell.create_command("bash");
        command.args(["--noprofile", "--norc", "-eo", "pipefail", "-c", script]);
        command.envs(&self.variables).envs(files.iter().map(|(name, file)| (name, file.path())));
        for (name, template) in step["env"].as_object().into_iter().flatten() {
            command.env(name, self.expand_template(template));
        }
        let output = CommandOutput::from_command(&mut command);
        self.log += &(output.stdout + &output.stderr);
        let [variables, outputs, directories] =
            files.map(|(_, file)| fs::read_to_string(file).unwrap());
        let parse_line = |line: &str| {
            line.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).unwrap()
        };
        self.variables.extend(variables.lines().map(parse_line));
        for directory in directories.lines() {
            let path = self.run_script("echo \"$PATH\"").stdout;
            self.variables.insert("PATH".into(), format!("{directory}:{}", path.trim()));
        }
        (output.exit_code == 0, outputs.lines().map(parse_line).collect())
    }

    /// Runs `script` as a later step of the job.
    fn run_script(&self, script: &str) -> CommandOutput {
        let mut command = self.shell.create_command("sh");
        CommandOutput::from_command(command.envs(&self.variables).args(["-c", script]))
    }
}

#[test]
fn installs_locked_set_and_restores_it_from_cache() {
    let shell = create_machine(Tool::Uv);
    shell.add_program(Path::new(PROGRAM));
    let path = format!("{}:/usr/bin:/bin", shell.get_path("bin").display());
    let shell = shell.with_variable("PATH", path);
    let directory = "-a $(touch expanded) 'b'";
    shell
        .write_file("cudascout.toml", "cuda = '13'\ngpus = ['H100']\nrequire = ['nvjpeg']\n")
        .write_file("k.cu", "#include <nvjpeg.h>\n__global__ void k() {}\nint main() { int v; return nvjpegGetProperty(MAJOR_VERSION, &v); }\n")
        .write_file(&format!("{directory}/README"), "");
    let mut job = Job::new(&shell, &[]);
    assert!(!job.run_action() && job.log.contains("no cudascout.lock"), "{}", job.log);

    shell.run_cudascout(&["install"]).assert_exit_code(0);
    shell.run_script("rm -r .local/share/cudascout").assert_exit_code(0);
    for is_cached in [false, true] {
        let mut job = Job::new(&shell, &[("working-directory", directory)]);
        assert!(job.run_action(), "{}", job.log);
        assert_eq!(job.log.contains("nvidia-nvjpeg"), !is_cached, "{}", job.log);
        let toolkit = Path::new(job.get_property("steps.install.outputs.toolkit"));
        assert!(toolkit.starts_with(job.get_property("runner.temp")), "{toolkit:?}");
        job.run_script("nvcc k.cu -lnvjpeg -o k && ./k && test $CUDAARCHS = 90")
            .assert_exit_code(0);
    }
    assert!(!shell.home.path().join("expanded").exists());

    shell.write_file("cudascout.toml", "cuda = '12'");
    let mut job = Job::new(&shell, &[("cache", "false")]);
    assert!(!job.run_action() && job.log.contains("out of date"), "{}", job.log);
}

#[test]
fn builds_program_if_it_is_not_on_path() {
    // The stub of Cargo checks the arguments, and installs the program that is under test.
    let shell = Shell::for_live_host();
    let stub = format!(
        "#!/bin/sh\ntest -f \"$5/Cargo.toml\" && mkdir -p \"$7/bin\" && ln -s '{PROGRAM}' \"$7/bin\"\n"
    );
    shell.write_file("stub/cargo", &stub).write_file("cudascout.lock", "");
    shell.run_script("chmod +x stub/cargo");
    let directory = shell.home.path().join("stub");
    let shell = shell.with_path_prefix(directory);
    let mut job = Job::new(&shell, &[]);
    assert!(!job.run_action() && job.log.contains("--locked needs"), "{}", job.log);
    assert_eq!(job.get_property("steps.prepare.outputs.source-hash").len(), 32);

    let mut job = Job::new(&shell, &[("cache", "yes")]);
    assert!(!job.run_action() && job.log.contains("must be true or false"), "{}", job.log);
}
