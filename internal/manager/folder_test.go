package manager

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/heddle-scheduler/heddle/internal/store"
)

// usedFolder returns the folder of a stopped manager that has one job.
func usedFolder(t *testing.T, before func(clientv3.KV)) string {
	t.Helper()
	config, kv := faultyConfig(t.TempDir())
	m, c := start(t, config)
	must(submit(t.Context(), c, ""))
	if before != nil {
		before(kv)
	}
	m.Close()
	return config.Dir
}

func contents(dir string) map[string]string {
	files := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		// The log is 64 MB, nearly all of it zeros.
		if data, err := os.ReadFile(path); err == nil {
			files[path] = string(data[:min(len(data), 1<<20)])
		}
		return nil
	})
	return files
}

func refusedStart(t *testing.T, dir string, words ...string) {
	t.Helper()
	m, err := Start(t.Context(), testConfig(dir))
	if err == nil {
		m.Close()
		t.Fatal("the manager started")
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error lacks %q: %v", word, err)
		}
	}
}

func TestDamagedStateIsRefusedWithTheWayBack(t *testing.T) {
	member := filepath.Join("etcd", "member")
	overwrite := func(path string, at int64) error {
		f := must(os.OpenFile(path, os.O_WRONLY, 0))
		defer f.Close()
		_, err := f.WriteAt(bytes.Repeat([]byte{0xa5}, 64<<10), at)
		return err
	}
	for name, damage := range map[string]func(dir string) error{
		"no etcd folder":       func(dir string) error { return os.RemoveAll(filepath.Join(dir, "etcd")) },
		"no log":               func(dir string) error { return os.RemoveAll(filepath.Join(dir, member, "wal")) },
		"no database":          func(dir string) error { return os.Remove(filepath.Join(dir, member, "snap", "db")) },
		"database cut short":   func(dir string) error { return os.Truncate(filepath.Join(dir, member, "snap", "db"), 9000) },
		"database overwritten": func(dir string) error { return overwrite(filepath.Join(dir, member, "snap", "db"), 8192) },
		"log overwritten": func(dir string) error {
			return overwrite(must(filepath.Glob(filepath.Join(dir, member, "wal", "*.wal")))[0], 600)
		},
		"log emptied": func(dir string) error {
			return os.Truncate(must(filepath.Glob(filepath.Join(dir, member, "wal", "*.wal")))[0], 0)
		},
		"format is not a number": func(dir string) error { return os.WriteFile(filepath.Join(dir, "format"), []byte("?"), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := usedFolder(t, nil)
			if err := damage(dir); err != nil {
				t.Fatal(err)
			}
			refusedStart(t, dir, "damaged", dir, "heddle restore")
		})
	}
	for name, damage := range map[string]clientv3.Op{
		"a record is garbage": clientv3.OpPut(store.DefaultPrefix+"data/counters", "\xff\xff"),
		"a record is missing": clientv3.OpDelete(store.DefaultPrefix+"data/env/", clientv3.WithPrefix()),
		"all are missing":     clientv3.OpDelete(store.DefaultPrefix, clientv3.WithPrefix()),
	} {
		t.Run(name, func(t *testing.T) {
			refusedStart(t, usedFolder(t, func(kv clientv3.KV) { must(kv.Do(t.Context(), damage)) }), "damaged", "heddle restore")
		})
	}
}

func TestStateThatIsTooNewIsRefusedUntouched(t *testing.T) {
	dir := usedFolder(t, nil)
	if err := os.WriteFile(filepath.Join(dir, "format"), []byte("2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	before := contents(dir)
	if refusedStart(t, dir, "format 2", "newer heddle"); !maps.Equal(before, contents(dir)) {
		t.Error("the folder was changed")
	}
	refusedStart(t, usedFolder(t, func(kv clientv3.KV) { must(kv.Put(t.Context(), store.DefaultPrefix+"format", "2")) }), "format 2")
}

func TestFolder(t *testing.T) {
	dir := t.TempDir()
	first, _ := start(t, testConfig(dir))
	refusedStart(t, dir, "already using")
	for _, name := range []string{AdminFile, JoinTokenFile} {
		if mode := must(os.Stat(first.Path(name))).Mode(); mode != 0o600 {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
	first.Close()
	second, _ := start(t, testConfig(dir))
	if second.Admin().Token != first.Admin().Token {
		t.Error("a restart changed the admin's token")
	}
	second.Close()
	if err := os.Remove(second.Path(AdminFile)); err != nil {
		t.Fatal(err)
	}
	third, c := start(t, testConfig(dir))
	if _, err := c.Cluster(t.Context()); err != nil || third.Admin().Token == first.Admin().Token {
		t.Errorf("with admin.yaml deleted, the admin got no new token: %v", err)
	}
}

func TestNoClusterIsFoundedOverTheRemainsOfAnother(t *testing.T) {
	for _, lost := range [][]string{{"etcd"}, {"etcd", AdminFile}, {"etcd", CAFile}, {"etcd/member"}} {
		dir := usedFolder(t, nil)
		for _, name := range append(lost, "format") {
			if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
				t.Fatal(err)
			}
		}
		before := contents(dir)
		if refusedStart(t, dir, "damaged", "heddle restore"); !maps.Equal(before, contents(dir)) {
			t.Errorf("without %v, the folder was changed", lost)
		}
	}
}

func TestALostFormatFileAloneIsWrittenAgain(t *testing.T) {
	dir := usedFolder(t, nil)
	format := filepath.Join(dir, "format")
	if err := os.Remove(format); err != nil {
		t.Fatal(err)
	}
	if _, c := start(t, testConfig(dir)); len(jobIDs(t, c)) != 1 || string(must(os.ReadFile(format))) != "1\n" {
		t.Errorf("the jobs are %v", jobIDs(t, c))
	}
}

func TestAnAgentsFolderIsRefused(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, agentStateFile), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if refusedStart(t, dir, "an agent's folder", "--dir"); len(contents(dir)) != 2 {
		t.Errorf("beside its file and the lock, the folder now has %v", contents(dir))
	}
}
