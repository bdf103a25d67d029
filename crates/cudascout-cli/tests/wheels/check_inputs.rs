//! `check` agrees with the real CMake and nvcc about presets and options files.

use serde_json::json;

use crate::{create_wheels_shell, support::builds::list_cmake_programs};

#[test]
fn agrees_with_cmake_on_presets() {
    let shell = create_wheels_shell();
    shell.write_file("CMakeLists.txt", "cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\n");
    shell.write_file("base.json", r#"{"version": 4, "configurePresets": [{"name": "base"}]}"#);
    let create_condition =
        |kind, regex| json!({"type": kind, "string": "${hostSystemName}", "regex": regex});
    let presets = [
        json!({}),
        json!({"name": "other"}),
        json!({"name": "base"}),
        json!({"hidden": true}),
        json!({"inherits": "base"}),
        json!({"inherits": "absent"}),
        json!({"inherits": "p"}),
        json!({"cacheVariable": {}}),
        json!({"cacheVariables": {"A": 90}}),
        json!({"cacheVariables": {"A": true, "B": null, "C": {"type": "STRING", "value": "$x{y}$"}}}),
        json!({"cacheVariables": {"A": "${unknown}"}}),
        json!({"cacheVariables": {"A": "${sourceDir"}}),
        json!({"cacheVariables": {"A": "${fileDir}${dollar}${generator}${pathListSep}"}}),
        json!({"cacheVariables": {"A": "$vendor{x}"}}),
        json!({"environment": {"PATH": "/x:$env{PATH}"}}),
        json!({"environment": {"PATH": "/x:$penv{PATH}"}}),
        json!({"condition": false}),
        json!({"condition": create_condition("matches", "^L.n[a-z]+$")}),
        json!({"condition": create_condition("notMatches", "Linux|Darwin")}),
        json!({"condition": {"type": "anyOf", "conditions": [false, {"type": "not", "condition": false}]}}),
        json!({"condition": {"type": "inList", "string": "$env{UNSET}", "list": ["a"]}}),
    ];
    let mut files = Vec::from(presets.map(|fields| {
        let mut preset = json!({"name": "p", "binaryDir": "b"});
        preset.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        json!({"version": 6, "include": ["base.json"], "configurePresets": [preset]}).to_string()
    }));
    files.extend(
        [
            r#""version": 3,"#,
            r#""version": 2,"#,
            r#""version": 10,"#,
            r#""version": 99,"#,
            "",
            r#""version": 3, "version": 3,"#,
            r#""version": 3,,"#,
            r#""version": 3, "include": ["base.json"],"#,
            r#""version": 4, "include": ["absent.json"],"#,
            r#""version": 4, "include": ["CMakePresets.json"],"#,
            r#""version": 3, "cmakeMinimumRequired": {"major": 4},"#,
        ]
        .map(|head| {
            format!(r#"{{{head} "configurePresets": [{{"name": "p", "binaryDir": "b"}}]}}"#)
        }),
    );
    for cmake in list_cmake_programs() {
        for file in &files {
            shell.write_file("CMakePresets.json", file);
            let output = shell.run_json(&["check", "--", &cmake, "--preset", "p"]);
            let cmake_output = shell.run_program(&[&cmake, "--preset", "p"]);
            assert_eq!(
                output.exit_code == 0,
                cmake_output.exit_code == 0,
                "{cmake}\n{file}\n{output:?}\n{cmake_output:?}"
            );
        }
    }
}

#[test]
fn agrees_with_nvcc_on_options_files() {
    let shell = create_wheels_shell();
    shell.write_file("k.cu", "__global__ void k() {}\n").write_file("inner", "-arch=sm_52");
    let nvcc = shell.get_component_field("nvcc", "path");
    for text in [
        "-arch=sm_90\r\n",
        "\"-arch=sm_52\"",
        "-gencode\narch=compute_86,code=sm_75",
        "-optf inner",
        "-optf inner -arch=sm_80",
        "-optf absent",
        "-optf directory/options",
    ] {
        shell.write_file("directory/options", text);
        let command = [&nvcc, "-dryrun", "-c", "k.cu", "--options-file", "directory/options"];
        let output = shell.run_json(&[&["check", "--"], &command[..]].concat());
        assert_eq!(
            output.exit_code == 0,
            shell.run_program(&command).exit_code == 0,
            "{text}\n{output:?}"
        );
    }
}

#[test]
fn keeps_active_toolkit_for_tool_in_other_environment() {
    let shell = create_wheels_shell();
    shell
        .write_file("tool/pyvenv.cfg", "")
        .write_file("tool/bin/python", "")
        .write_file("pyproject.toml", "[build-system]\nbuild-backend = 'scikit_build_core.build'")
        .write_file("CMakeLists.txt", "project(k CXX CUDA)");
    for package in ["build", "torch"] {
        shell.write_file(&format!("tool/lib/python3.11/site-packages/{package}/__init__.py"), "");
        let output =
            shell.run_json(&["check", "--gpu", "L4", "--", "tool/bin/python", "-m", "build"]);
        output.assert_output_contains("\"toolkit\": \"CUDA 13");
    }
}

#[test]
fn runs_remote_command_despite_unsupported_gpu() {
    let shell = create_wheels_shell();
    shell.write_file("bin/docker", "echo started");
    shell
        .run_cudascout(&["run", "--gpu", "V100", "--", "sh", "bin/docker"])
        .assert_exit_code(0)
        .assert_output_contains("started");
}
