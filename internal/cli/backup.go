package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/client"
	"github.com/heddle-scheduler/heddle/internal/backup"
)

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the cluster's records, while it runs",
		Long:  "Save the cluster's records, while it runs. The file holds the cluster's keys and its jobs' environments, so keep it secret.\nAn existing one is replaced only once the new one is whole. With - it goes to standard output.",
		Example: `  heddle backup monday.backup
  heddle backup - | age -r "$KEY" > monday.backup.age`,
		Args: exactly("a file's name"),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if args[0] == "-" {
				a.makeOutputPrivate()
				return c.Backup(ctx, a.stdout)
			}
			return a.backUp(ctx, c, args[0])
		}),
	}
}

func (a *app) backUp(ctx context.Context, c *client.Client, path string) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; give another name, or - for standard output", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		// The error's own text names a temporary file.
		return fmt.Errorf("cannot write %s: %w; choose a folder that exists and that you may write in", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer func() { _ = file.Cleanup() }() // It has nothing to do once the file is in place.
	if err := c.Backup(ctx, file); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	count, err := backup.Check(file)
	if err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	a.note("%s has the cluster's %d records and its keys; keep it secret", path, count)
	return nil
}
