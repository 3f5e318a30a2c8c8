package artifact

import (
	"archive/tar"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The input's words are FOLDER/, LINK->TARGET, HARDLINK=>TARGET or FILE, since few changes to an archive leave it well formed.
func FuzzUnpack(f *testing.F) {
	for _, text := range []string{"d/ d/a l->d l/b h=>d/a", "l->.. l/a", "l->../a l", "l->/ l/a", "../a", "h=>../a h"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// Whatever escaped would still be in the test's own folder.
		const depth = 4
		if strings.Count(text, "..") > depth || len(text) > 80 || strings.Contains(text, "\x00") {
			t.Skip()
		}
		outer := t.TempDir()
		above := filepath.Join(outer, strings.Repeat("up/", depth))
		check(t, os.MkdirAll(above, 0o755))
		var members []member
		for _, word := range strings.Fields(strings.ReplaceAll(strings.ReplaceAll(" "+text, " /", " "), ">/", ">"+above+"/")) {
			m := member{word, tar.TypeReg, ""}
			if name, target, ok := strings.Cut(word, "->"); ok {
				m = member{name, tar.TypeSymlink, target}
			} else if name, target, ok := strings.Cut(word, "=>"); ok {
				m = member{name, tar.TypeLink, target}
			} else if strings.HasSuffix(word, "/") {
				m.kind = tar.TypeDir
			}
			if m.name = strings.Trim(m.name, "/"); m.name != "" {
				members = append(members, m)
			}
		}
		file, err := os.Open(strings.TrimPrefix(onDisk(t, pack(t, "tar", members...)), "file://"))
		check(t, err)
		defer file.Close()
		dir := filepath.Join(above, "item")
		failure := unpack(t.Context(), file, "tar", dir)
		check(t, filepath.WalkDir(outer, func(path string, _ fs.DirEntry, err error) error {
			if path == dir {
				return fs.SkipDir
			} else if !strings.HasPrefix(dir, path+"/") {
				t.Errorf("it has made %s, and then: %v", path, failure)
			}
			return err
		}))
	})
}
