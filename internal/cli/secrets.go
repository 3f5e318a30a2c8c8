package cli

import (
	"fmt"
	"os"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
)

// makeOutputPrivate comes before a secret is printed, since a shell's ">" makes a file that others can read.
func (a *app) makeOutputPrivate() {
	file, ok := a.stdout.(*os.File)
	if !ok {
		return
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return
	}
	if err := file.Chmod(0o600); err != nil {
		a.note("others may be able to read the secret in this output: %v", err)
	}
}

// printConfig takes the command that made the credentials, and what to do with them.
func (a *app) printConfig(credentials *heddlev1.Credentials, command, next string) error {
	a.makeOutputPrivate()
	if a.json {
		return a.printJSON(wire{credentials})
	}
	data, err := client.ConfigFrom(credentials).YAML()
	if err != nil {
		return err
	}
	if _, err := a.stdout.Write(data); err != nil {
		return fmt.Errorf(`printing the configuration: %w; "heddle %s renew" makes another`, err, command)
	}
	a.note("this configuration is secret and is shown once; %s", next)
	return nil
}
