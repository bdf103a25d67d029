//! A mock of PyPI and conda-forge on loopback, which records downloads and can fail them.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Command,
    sync::{Arc, LazyLock, Mutex},
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use xtask::packages::{MICROMAMBA, UV};

use crate::machine::{TestMachine, Tool};

/// The URL that conda clients resolve channel names against. pixi's mirrors are keyed by it.
static DEFAULT_CHANNEL_ALIAS: LazyLock<String> = LazyLock::new(|| {
    let output = Command::new(MICROMAMBA.get_path().join("bin/micromamba"))
        .args(["config", "list", "channel_alias", "--all", "--json", "--no-rc", "--no-env"])
        .output()
        .unwrap();
    let config: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    config["channel_alias"].as_str().unwrap().to_owned()
});

const TIMEOUT: Duration = Duration::from_secs(120);

/// How the registry answers a request for an archive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Response {
    #[default]
    Complete,
    NotFound,
    /// Closes the connection after half of the archive.
    Truncated,
    /// Appends a byte, so that the archive is valid but has another hash.
    Altered,
    /// Waits until another response is set.
    Stalled,
}

#[derive(Default)]
struct State {
    response: Response,
    requested_paths: Vec<String>,
}

pub struct Registry {
    directory: TempDir,
    url: String,
    state: Arc<Mutex<State>>,
}

impl Registry {
    pub fn start() -> Self {
        let (listener, directory) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), TempDir::new().unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let registry = Self { directory, url, state: Arc::default() };
        let (root, state) = (registry.directory.path().to_owned(), registry.state.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (root, state) = (root.clone(), state.clone());
                thread::spawn(move || answer_request(&stream, &root, &state).is_ok());
            }
        });
        registry
    }

    /// Creates a machine whose `tools` use this registry as their mirror, and cache no wheel.
    pub fn create_machine(&self, tools: &[Tool]) -> TestMachine {
        let (url, index) = (&self.url, format!("{}/simple", self.url));
        let machine = TestMachine::new(tools);
        let origin = &*DEFAULT_CHANNEL_ALIAS;
        let mirrors = format!(
            "[mirrors]
\"{origin}/conda-forge\" = [\"{url}/conda-forge\"]
"
        );
        machine.write_file(".pixi/config.toml", &mirrors);
        machine.write_file(
            ".condarc",
            &format!("channel_alias: {url}\nremote_max_retries: 0\nlocal_repodata_ttl: 0\nnotify_outdated_conda: false\n"),
        );
        let variables = [
            ("UV_DEFAULT_INDEX", index.as_str()),
            ("UV_NO_CACHE", "1"),
            ("UV_HTTP_RETRIES", "0"),
            ("PIP_INDEX_URL", &index),
            ("PIP_NO_CACHE_DIR", "1"),
            ("PIP_RETRIES", "0"),
            ("CONDA_PKGS_DIRS", &format!("{}/pkgs", machine.home.path().display())),
        ];
        variables
            .into_iter()
            .fold(machine, |machine, (name, value)| machine.with_variable(name, value))
    }

    /// Adds a mock of each package that `install` with `arguments` would download on `machine`.
    pub fn publish_packages(&self, machine: &TestMachine, arguments: &[&str]) {
        let report = machine.run_install(&[arguments, &["--dry-run"]].concat()).assert_exit_code(0);
        let mut python = Command::new(UV.get_path().join("bin/python"));
        python.args(["-c", include_str!("create_packages.py")]).arg(self.directory.path());
        xtask::run_checked(python.arg(report.stdout)).unwrap();
    }

    /// Publishes and installs the packages of `arguments`, and returns the report.
    #[track_caller]
    pub fn install_set(&self, machine: &TestMachine, arguments: &[&str]) -> serde_json::Value {
        self.publish_packages(machine, arguments);
        machine.install_set(arguments)
    }

    /// Adds a copy of the wheel of `name` with a build tag, which installers prefer, and another hash.
    pub fn add_second_build(&self, name: &str) {
        let script = "import hashlib, pathlib, sys
directory = pathlib.Path(sys.argv[1])
[wheel] = directory.glob('*.whl')
name, content = wheel.name.replace('-py3', '-1-py3'), wheel.read_bytes()[:-2] + b'\\x01\\x00x'
(directory / name).write_bytes(content)
with (directory / 'index.html').open('a') as page:
    page.write(f'<a href=\"{name}#sha256={hashlib.sha256(content).hexdigest()}\">{name}</a>')";
        let mut python = Command::new(UV.get_path().join("bin/python"));
        python.args(["-c", script]).arg(self.directory.path().join("simple").join(name));
        xtask::run_checked(&mut python).unwrap();
    }

    pub fn set_response(&self, response: Response) {
        self.state.lock().unwrap().response = response;
    }

    /// Returns the paths that were requested since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requested_paths)
    }

    pub fn wait_for_archive_request(&self) {
        wait_until(|| self.take_requests().iter().any(|path| is_archive(path)));
    }
}

pub fn is_archive(path: &str) -> bool {
    path.ends_with(".whl") || path.ends_with(".tar.bz2")
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out after {TIMEOUT:?}");
        thread::sleep(Duration::from_millis(10));
    }
}

fn answer_request(mut stream: &TcpStream, root: &Path, state: &Mutex<State>) -> io::Result<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let mut words = head.first().into_iter().flat_map(|line| line.split(' '));
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    state.lock().unwrap().requested_paths.push(path.to_owned());
    let get_response =
        || if is_archive(path) { state.lock().unwrap().response } else { Response::Complete };
    wait_until(|| get_response() != Response::Stalled);
    let (response, is_page) = (get_response(), path.ends_with('/'));
    let file =
        root.join(path.trim_prefix('/').to_owned() + if is_page { "index.html" } else { "" });
    let Some(mut body) = fs::read(file).ok().filter(|_| response != Response::NotFound) else {
        return stream.write_all(
            b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
        );
    };
    if response == Response::Altered {
        // In a ZIP archive, this is the length of the comment and its one byte.
        body.splice(body.len() - 2.., [1, 0, b'x']);
    }
    let (size, content_type) =
        (body.len(), if is_page { "text/html" } else { "application/octet-stream" });
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nContent-Length: {size}\r\nConnection: close\r\n\r\n"
    )?;
    match (method, response) {
        ("HEAD", _) => Ok(()),
        (_, Response::Truncated) => stream.write_all(&body[..size / 2]),
        _ => stream.write_all(&body),
    }
}
