repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: .ci/lint
        language: script
        pass_filenames: false
        files: \.(py|spec|toml)$
