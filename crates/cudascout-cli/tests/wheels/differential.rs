//! Runs each command with and without `run`, and compares exit code, output and artifacts.

use std::{fs, path::Path};

use xtask::packages::{AUTOCONF, CUDA_13, MESON, NEWEST_CMAKE, PYTHON_BUILD_TOOLS};

use crate::{
    create_wheels_shell,
    support::{PROGRAM, Shell, terminal::Terminal},
};

/// The project that every case starts from.
#[rustfmt::skip]
const FILES: &[(&str, &str)] = &[
    ("p.c", "#include <math.h>\n#include <stdio.h>\nint main(int n, char **v) { printf(\"%.0f\\n\", cbrt(n * 27)); }\n"),
    ("hello.c", "int puts(const char *);\nint main() { puts(\"hello\"); }\n"),
    ("abort.c", "int puts(const char *); void abort(void);\nint main() { puts(\"last\"); abort(); }\n"),
    ("bad.c", "int main() { return undeclared; }\n"),
    ("f.c", "int f(void) { return 7; }\n"),
    ("use.c", "int f(void);\nint main() { return f() != 7; }\n"),
    ("k.cu", "__global__ void k() {}\nint main() { return 0; }\n"),
    ("version.c", "int cudaRuntimeGetVersion(int *);\nint main() { int v; cudaRuntimeGetVersion(&v); }\n"),
    ("default-flags.mk", "LDFLAGS ?= -lm\np: p.c\n\t$(CC) p.c -o p $(LDFLAGS)\n"),
    ("ld.mk", "f.so: f.o\n\t$(LD) $(LDFLAGS) -shared f.o -o f.so\n"),
    ("jobs.mk", "all:\n\t@$(MAKE) -s hello\n"),
    ("cuda.mk", "k.o: k.cu\n\tnvcc -c k.cu\n"),
    ("c/CMakeLists.txt", "cmake_minimum_required(VERSION 3.25)\nproject(p C)\nadd_executable(hello ../hello.c)\ninstall(TARGETS hello)\n"),
    ("cu/CMakeLists.txt", "cmake_minimum_required(VERSION 3.25)\nproject(p CUDA)\nadd_executable(k ../k.cu)\n"),
    ("meson.build", "project('p', 'c')\nexecutable('hello', 'hello.c')\n"),
    ("configure.ac", "AC_INIT([p], [1])\nAC_PROG_CC\nAC_SEARCH_LIBS([cbrt], [m])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n"),
    ("Makefile.in", "p: p.c\n\t@CC@ @CPPFLAGS@ @CFLAGS@ @LDFLAGS@ p.c -o p @LIBS@\n"),
    ("rust/Cargo.toml", "[package]\nname = \"hello\"\nedition = \"2024\"\n[workspace]\n"),
    ("rust/src/main.rs", "fn main() { println!(\"hello\"); }\n"),
    ("py/setup.py", "from setuptools import *\nsetup(name='f', ext_modules=[Extension('f', ['f.c'])])\n"),
    ("py/f.c", "int f(void) { return 7; }\n"),
    ("both.sh", "for i in $(seq 300); do echo $i; echo e$i >&2; done; exit 5\n"),
    ("colour.sh", "[ -t 1 ] && printf '\\033[32m1%%\\r2%%\\033[0m\\n' || echo plain\n"),
    ("launch.sh", "mkfifo gate; (read line <gate; echo worker; echo done >result) &\n"),
];

#[derive(Clone, Copy, Debug)]
enum Output {
    Pipe,
    Terminal,
}

/// Each row is `name: outputs, exit code, script, artifact check`. In a script, `$RUN` is empty or
/// `cudascout run --`, and `$CUDA` is the wheel's toolkit. The check always runs without `run`.
macro_rules! cases {
    ($($name:ident: $($output:ident)+, $code:literal, $script:literal, $check:literal;)*) => {$(
        #[test]
        fn $name() {
            $(assert_same_behavior(Output::$output, $code, $script, $check);)+
        }
    )*};
}

cases! {
    make_default_ldflags: Pipe Terminal, 0, "$RUN make -f default-flags.mk", "./p";
    make_calls_ld: Pipe Terminal, 0, "$RUN make -f ld.mk", "gcc use.c ./f.so && ./a.out";
    make_builtin_rule: Terminal, 0, "$RUN make hello", "./hello";
    make_jobserver: Pipe, 0, "$RUN make -j2 -f jobs.mk", "./hello";
    make_failure: Pipe Terminal, 2, "$RUN make bad", "test ! -e bad";
    make_cuda: Terminal, 0, "$RUN make -f cuda.mk", "cuobjdump --list-elf k.o";
    gcc_without_runpath: Pipe, 0, "$RUN gcc p.c -lm", "./a.out && ! readelf -d a.out | grep PATH";
    gcc_static_pie: Pipe, 0, "$RUN gcc -static-pie p.c -lm", "./a.out";
    gcc_static: Terminal, 0, "$RUN gcc -static hello.c", "./a.out";
    gcc_relocatable: Pipe, 0, "$RUN gcc -r f.c use.c -o all.o", "gcc all.o && ./a.out";
    gcc_own_runpath: Pipe, 0, "$RUN gcc -shared f.c -o libf.so && $RUN gcc use.c -L. -lf '-Wl,-rpath,$ORIGIN'", "./a.out && readelf -d a.out | grep -o 'R.*PATH.*'";
    gcc_coloured_error: Pipe Terminal, 1, "$RUN gcc -c bad.c", "test ! -e bad.o";
    gcc_links_cudart: Pipe, 0, "$RUN gcc version.c $CUDA/lib/libcudart.so.13 -Wl,-rpath,$CUDA/lib", "./a.out";
    nvcc_object_then_cubin: Pipe, 0, "${RUN:+cudascout run --gpu H100 --} sh -c 'nvcc -c k.cu && nvcc -cubin k.cu'", "test -s k.o -a -s k.cubin";
    nvcc_ptx: Terminal, 0, "$RUN nvcc -ptx -arch=sm_80 k.cu", "grep target k.ptx";
    nvcc_version: Pipe Terminal, 0, "$RUN nvcc --version", "true";
    cmake_install: Terminal, 0, "$RUN cmake -S c -B b && $RUN cmake --build b && $RUN cmake --install b --prefix i", "i/bin/hello && ! readelf -d i/bin/hello | grep PATH";
    cmake_ninja: Pipe, 0, "$RUN cmake -S c -B b -G Ninja && $RUN ninja -C b", "b/hello";
    cmake_cuda: Pipe, 0, "export LIBRARY_PATH=$CUDA/lib; $RUN cmake -S cu -B b --log-level=NOTICE && $RUN cmake --build b", "b/k";
    cmake_missing_source: Pipe Terminal, 1, "$RUN cmake -S rust -B b", "true";
    meson_build: Pipe, 0, "$RUN meson setup b && $RUN meson compile -C b", "b/hello";
    autotools_build: Terminal, 0, "$RUN autoconf && $RUN ./configure && $RUN make", "./p";
    cargo_build: Pipe, 0, "cd rust && $RUN cargo build -q --offline", "rust/target/debug/hello";
    cargo_run: Terminal, 0, "cd rust && $RUN cargo run -q --offline", "! readelf -d rust/target/debug/hello | grep PATH";
    pip_install: Pipe, 0, "$RUN $PIP install -q --no-index --no-build-isolation --target site ./py", "gcc use.c ./site/f.*.so && ./a.out";
    pip_version: Terminal, 0, "$RUN $PIP --version", "true";
    python_failure: Pipe Terminal, 1, "$RUN python -c 'import sys; print(sys.stdout.isatty()); 1 / 0'", "true";
    script_interleaves_streams: Pipe Terminal, 5, "$RUN sh both.sh", "true";
    script_redirected_to_file: Pipe Terminal, 5, "$RUN sh both.sh >log 2>&1", "grep -E '^e?[0-9]+$' log";
    script_colours: Pipe Terminal, 0, "$RUN sh colour.sh", "true";
    script_reads_stdin: Pipe Terminal, 0, "printf 'b\\na\\n' | $RUN sort", "true";
    script_closed_pipe: Pipe Terminal, 0, "$RUN yes | head -1", "true";
    script_background_worker: Pipe Terminal, 0, "{ $RUN sh launch.sh; echo >gate; } | cat", "cat result";
    program_aborts: Pipe Terminal, 134, "gcc abort.c; ulimit -c 0; exec 3>&2 2>/dev/null; ($RUN ./a.out 2>&3); exit", "true";
}

#[track_caller]
fn assert_same_behavior(output: Output, expected_code: i32, script: &str, check: &str) {
    let shell = create_shell(script);
    let [expected, actual] = ["", "cudascout run --"].map(|prefix| {
        // Both runs use one path, because tools print it.
        let _ = fs::remove_dir_all(shell.home.path().join("project"));
        for (name, content) in FILES {
            shell.write_file(&format!("project/{name}"), content);
        }
        let script = format!("cd project; RUN='{prefix}'; exec 2>&1; {script}");
        let (code, text) = match output {
            Output::Pipe => {
                let result = shell.run_program(&["bash", "-c", &script]);
                (result.exit_code, result.stdout)
            }
            Output::Terminal => {
                let mut command = shell.create_command("bash");
                command.args(["-c", &script]);
                Terminal::spawn(command).wait_for_exit()
            }
        };
        assert_eq!(code, expected_code, "{output:?}: {script}\n{text}");
        let artifacts =
            shell.run_program(&["sh", "-c", &format!("cd project; {check}")]).assert_exit_code(0);
        (normalize_output(&text), artifacts.stdout)
    });
    assert_eq!(actual, expected, "{output:?}: {script}");
}

/// A shell in which the wheel's nvcc, and the other tools that `script` names, work without `run`.
fn create_shell(script: &str) -> Shell {
    let toolkit = CUDA_13.get_site_packages().join("nvidia/cu13");
    let mut shell = create_wheels_shell()
        .with_variable("VIRTUAL_ENV", CUDA_13.get_path())
        .with_variable("CUDA", &toolkit)
        .with_path_prefix(toolkit.join("bin"))
        .with_path_prefix(Path::new(PROGRAM).parent().unwrap())
        .with_path_prefix(Path::new(env!("CARGO")).parent().unwrap());
    for (tool, set) in
        [("cmake", NEWEST_CMAKE), ("meson", MESON), ("ninja", MESON), ("autoconf", AUTOCONF)]
    {
        if script.contains(tool) {
            shell = shell.with_path_prefix(set.get_path().join("bin"));
        }
    }
    if script.contains("$PIP") {
        shell = shell.with_variable("PIP", PYTHON_BUILD_TOOLS.get_path().join("bin/pip"));
    }
    shell
}

/// The lines of `text`, without cudascout's own messages, empty lines and CMake's durations.
fn normalize_output(text: &str) -> Vec<String> {
    let mut is_in_finding = false;
    let is_from_command = |line: &&str| {
        let plain_line = anstream::adapter::strip_str(line).to_string();
        let has_prefix =
            |prefixes: &[&str]| prefixes.iter().any(|prefix| plain_line.starts_with(prefix));
        is_in_finding = has_prefix(&["error[", "warning[", "note["])
            || is_in_finding && has_prefix(&["  |", "  = "]);
        !is_in_finding && !line.is_empty() && !has_prefix(&["cudascout: "])
    };
    let lines = text.lines().filter(is_from_command);
    lines.map(|line| line.split_once(" done (").map_or(line, |(step, _)| step).to_owned()).collect()
}
