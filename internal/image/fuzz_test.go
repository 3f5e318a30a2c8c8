package image

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The input is layers as imageOf takes them, since few changes to an archive leave it well formed.
func FuzzLayers(f *testing.F) {
	f.Add("d/ d/a l->d h=>d/a", "l/b d/.wh..wh..opq .wh.h")
	f.Add("l->.. m->/", "l/a m/.wh.kept ../.wh.kept l/.wh..wh..opq")
	f.Add("h=>../kept", "h .wh...")
	f.Fuzz(func(t *testing.T, lower, upper string) {
		// Whatever escaped would still be in the test's own folder.
		const depth = 8
		both := " " + lower + " " + upper
		if strings.Count(both, "..") > depth || len(both) > 100 || strings.Contains(both, "\x00") {
			t.Skip()
		}
		outer := t.TempDir()
		above := filepath.Join(outer, strings.Repeat("up/", depth))
		root, kept := filepath.Join(above, "root"), filepath.Join(above, "kept")
		check(os.MkdirAll(above, 0o755))
		check(os.WriteFile(kept, []byte("kept"), 0o600))
		within := func(layer string) string {
			return strings.NewReplacer(" /", " "+above+"/", ">/", ">"+above+"/").Replace(" " + strings.Join(strings.Fields(layer), " "))
		}
		img := imageOf(platform.Architecture, within(lower), within(upper))
		failure := unpack(t.Context(), img, must(img.ConfigFile()).RootFS.DiffIDs, root)
		check(filepath.WalkDir(outer, func(path string, e fs.DirEntry, err error) error {
			inside := strings.HasPrefix(path, root+"/")
			if !inside && path != kept && !strings.HasPrefix(root+"/", path+"/") || inside && must(e.Info()).Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
				t.Errorf("it has made %s as %v, and then: %v", path, must(e.Info()).Mode(), failure)
			}
			return err
		}))
		if content, err := os.ReadFile(kept); string(content) != "kept" {
			t.Errorf("a file outside holds %q, %v", content, err)
		}
	})
}
