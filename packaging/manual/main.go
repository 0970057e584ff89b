// Manual writes the man page and the shell completions of a release into a folder.
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"log"
	"os"
	"path/filepath"

	"patchbay/internal/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: manual FOLDER")
	}
	if err := write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(dir string) error {
	root, completions := cli.Commands(), filepath.Join(dir, "completions")
	var page bytes.Buffer
	packer := gzip.NewWriter(&page)
	_, err := packer.Write([]byte(manPage(root)))
	if err = errors.Join(err, packer.Close(), os.MkdirAll(completions, 0o755)); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "patchbay.1.gz"), page.Bytes(), 0o644),
		root.GenBashCompletionFileV2(filepath.Join(completions, "patchbay.bash"), true),
		root.GenZshCompletionFile(filepath.Join(completions, "_patchbay")),
		root.GenFishCompletionFile(filepath.Join(completions, "patchbay.fish"), true),
		root.GenPowerShellCompletionFileWithDesc(filepath.Join(completions, "patchbay.ps1")),
	)
}
