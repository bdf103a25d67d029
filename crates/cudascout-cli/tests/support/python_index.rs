//! A package index on loopback with synthetic GPU wheels, whose imports really load their libraries.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use xtask::{fatbin, tree::Tree};

use super::inspect::create_wheel;

/// Runs before each request, with its path. If it returns false, the response is 404.
type RequestHook = Arc<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Default)]
struct State {
    /// The wheels by URL path: `/INDEX/NAME/FILE`.
    files: BTreeMap<String, Vec<u8>>,
    hook: Option<RequestHook>,
}

/// Serves any number of PEP 503 indexes, such as `simple` and `whl/cu126`.
pub struct PackageIndex {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl PackageIndex {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let server_state = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = server_state.clone();
                thread::spawn(move || serve_request(stream, &state));
            }
        });
        Self { url, state }
    }

    /// Adds `wheel` to the default index.
    pub fn add_wheel(&self, wheel: Wheel) -> &Self {
        self.add_wheel_to("simple", wheel)
    }

    pub fn add_wheel_to(&self, index: &str, wheel: Wheel) -> &Self {
        let file_name = format!("{}-py3-none-any.whl", wheel.format_stem());
        let path = format!("/{index}/{}/{file_name}", wheel.name);
        self.state.lock().unwrap().files.insert(path, wheel.into_bytes());
        self
    }

    pub fn set_hook(&self, hook: impl Fn(&str) -> bool + Send + Sync + 'static) {
        self.state.lock().unwrap().hook = Some(Arc::new(hook));
    }
}

fn serve_request(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let header = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let (method, rest) = header.first()?.split_once(' ')?;
    let path = rest.split(' ').next()?.replace("%2B", "+");
    let hook = state.lock().unwrap().hook.clone();
    let is_allowed = hook.is_none_or(|hook| hook(&path));
    let files = &state.lock().unwrap().files;
    let links: String = (files.keys().filter_map(|file| file.strip_prefix(&path)))
        .map(|name| format!("<a href=\"{name}\">{name}</a>\n"))
        .collect();
    let (status, content_type, body) = match files.get(&path) {
        _ if !is_allowed || links.is_empty() => ("404 Not Found", "text/plain", &[][..]),
        Some(bytes) => ("200 OK", "application/octet-stream", &bytes[..]),
        None => ("200 OK", "text/html", links.as_bytes()),
    };
    let length = body.len();
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    stream
        .write_all(&[response.as_bytes(), if method == "HEAD" { &[] } else { body }].concat())
        .ok()
}

#[must_use]
pub struct Wheel {
    name: String,
    version: String,
    metadata: String,
    files: Vec<(String, Vec<u8>)>,
    has_recorded_sizes: bool,
}

impl Wheel {
    pub fn new(name: &str, version: &str) -> Self {
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            metadata,
            files: Vec::new(),
            has_recorded_sizes: false,
        }
    }

    /// Makes the `RECORD` list the size of each file.
    pub fn with_recorded_sizes(self) -> Self {
        Self { has_recorded_sizes: true, ..self }
    }

    pub fn with_requirement(mut self, requirement: &str) -> Self {
        self.metadata += &format!("Requires-Dist: {requirement}\n");
        self
    }

    pub fn with_file(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.retain(|(other, _)| other != path);
        self.files.push((path.to_owned(), content.into()));
        self
    }

    /// Adds a library built from the C `source`, with the `DT_NEEDED` entries `needed` and an RPATH
    /// of `rpath`.
    pub fn with_library(self, path: &str, source: &str, needed: &[&str], rpath: &str) -> Self {
        let (tree, name) = (Tree::new_empty(), path.rsplit('/').next().unwrap());
        let mut flags = vec![format!("-Wl,--no-as-needed,-soname,{name},-rpath,{rpath}")];
        for dependency in needed {
            tree.add_library(dependency, "", &[&format!("-Wl,-soname,{dependency}")]);
            flags.push(tree.resolve_path(dependency).display().to_string());
        }
        tree.add_library(name, source, &Vec::from_iter(flags.iter().map(String::as_str)));
        self.with_file(path, std::fs::read(tree.resolve_path(name)).unwrap())
    }

    /// Adds the package `module`, which runs `prelude` and then loads its file `library`.
    fn with_module(self, module: &str, prelude: &str, library: &str) -> Self {
        let source = format!(
            "import ctypes, os\n{prelude}\n__version__ = '{}'\nctypes.CDLL(os.path.dirname(__file__) + '/{library}', ctypes.RTLD_GLOBAL)\n",
            self.version
        );
        self.with_file(&format!("{module}/__init__.py"), source)
    }

    /// The CUDA runtime of `major`, in the layout of NVIDIA's wheel.
    pub fn for_runtime(major: u32) -> Self {
        let (name, version, directory) = match major {
            12 => ("nvidia-cuda-runtime-cu12", "12.6.77", "cuda_runtime"),
            _ => ("nvidia-cuda-runtime", "13.0.96", "cu13"),
        };
        let path = format!("nvidia/{directory}/lib/libcudart.so.{major}");
        Self::new(name, version).with_library(&path, "int cudaFree(){return 0;}", &[], "$ORIGIN")
    }

    /// A torch for `cuda` with the GPU code `targets`. Each release exports its own C++ symbol.
    pub fn for_torch(version: &str, cuda: &str, targets: &str) -> Self {
        let runtime = Self::for_runtime(cuda[..2].parse().unwrap());
        let rpath = "$ORIGIN:$ORIGIN/../../nvidia/cu13/lib:$ORIGIN/../../nvidia/cuda_runtime/lib";
        let code = fatbin::format_c_source(&fatbin::create_module(targets));
        let needed = ["libtorch_cpu.so", &format!("libcudart.so.{}", &cuda[..2])];
        Self::new("torch", version)
            .with_requirement(&format!("{}=={}", runtime.name, runtime.version))
            .with_module("torch", "", "lib/libtorch_cuda.so")
            .with_file("torch/version.py", format!("__version__ = '{version}'\ncuda = '{cuda}'\n"))
            .with_library(
                "torch/lib/libtorch_cpu.so",
                &format!("void {}(){{}}", format_torch_symbol(version)),
                &[],
                rpath,
            )
            .with_library("torch/lib/libtorch_cuda.so", &code, &needed, rpath)
    }

    /// An extension that imports only with `torch_version`.
    pub fn for_torch_extension(name: &str, version: &str, torch_version: &str) -> Self {
        let symbol = format_torch_symbol(torch_version);
        let source = format!("void {symbol}(); void *table[] = {{{symbol}}};");
        Self::new(name, version)
            .with_requirement(&format!("torch=={torch_version}"))
            .with_module(name, "import torch", "_C.so")
            .with_library(
                &format!("{name}/_C.so"),
                &source,
                &["libtorch_cpu.so", "libtorch_cuda.so"],
                "$ORIGIN",
            )
    }

    /// A package that links the runtime of CUDA 13, and has no RPATH that leads to it.
    pub fn for_kernels(name: &str) -> Self {
        let code = fatbin::format_c_source(&fatbin::create_module("sm_90"));
        Self::new(name, "1.0").with_module(name, "", "_C.so").with_library(
            &format!("{name}/_C.so"),
            &code,
            &["libcudart.so.13"],
            "$ORIGIN",
        )
    }

    fn format_stem(&self) -> String {
        format!("{}-{}", self.name.replace('-', "_"), self.version)
    }

    fn into_bytes(self) -> Vec<u8> {
        let (directory, metadata) =
            (format!("{}.dist-info", self.format_stem()), self.metadata.clone());
        let description =
            "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n";
        let wheel = self
            .with_file(&format!("{directory}/METADATA"), metadata)
            .with_file(&format!("{directory}/WHEEL"), description);
        let record_path = format!("{directory}/RECORD");
        let lines = wheel.files.iter().map(|(path, bytes)| match wheel.has_recorded_sizes {
            true => format!("{path},,{}\n", bytes.len()),
            false => format!("{path},,\n"),
        });
        let record: String = lines.chain([format!("{record_path},,\n")]).collect();
        let files = wheel.with_file(&record_path, record).files;
        create_wheel(&Vec::from_iter(files.iter().map(|(path, bytes)| (path.as_str(), &bytes[..]))))
    }
}

/// Returns the mangled name of `c10::abi_MINOR()` for the torch `version`.
fn format_torch_symbol(version: &str) -> String {
    let name = format!("abi_{}", version.split('.').nth(1).unwrap());
    format!("_ZN3c10{}{name}Ev", name.len())
}
