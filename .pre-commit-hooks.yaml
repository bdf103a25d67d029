- id: cudascout
  name: cudascout
  description: Check that the project's packages run on its target GPUs and driver
  entry: cudascout inspect .
  language: python
  pass_filenames: false
  files: &project-files (?i)(^|/)((uv|poetry|pixi)\.lock|(pyproject|cudascout|pylock[^/]*)\.toml|[^/]*(requirements|constraints)[^/]*(/[^/]*)?\.txt|environment[^/]*\.ya?ml|\.python-version|[^/]*(Docker|Container)file[^/]*)$

- id: cudascout-system
  name: cudascout
  description: Like `cudascout`, with the program that is on PATH
  entry: cudascout inspect .
  language: system
  pass_filenames: false
  files: *project-files
