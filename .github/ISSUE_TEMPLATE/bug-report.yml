name: Bug report
description: Report a false or missing finding, a fix that does not work, or a crash
body:
  - type: markdown
    attributes:
      value: Report security vulnerabilities privately instead, as SECURITY.md describes.
  - type: textarea
    id: command
    attributes:
      label: Command and output
      description: The command and its complete output. Remove any private paths.
      render: console
    validations:
      required: true
  - type: textarea
    id: expected
    attributes:
      label: Expected result
      description: What should have happened? Does the build or program work without cudascout?
    validations:
      required: true
  - type: textarea
    id: snapshot
    attributes:
      label: Snapshot
      description: >-
        Run `cudascout snapshot -o snapshot.json` in the same shell, with the same `--cuda`, `--python`,
        `--root` and `--env` options, and attach the file. It records the GPUs, driver and CUDA installations,
        so that the problem can be reproduced without your machine. User names, host names and other unknown
        path components are redacted. If the command fails, paste its error instead.
    validations:
      required: true
  - type: input
    id: version
    attributes:
      label: Version
      description: The output of `cudascout --version`.
    validations:
      required: true
