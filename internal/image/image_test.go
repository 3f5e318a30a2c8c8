package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/heddle-scheduler/heddle/internal/artifact"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// imageOf takes layers, whose entries are "FOLDER/", "LINK->TARGET", "HARDLINK=>TARGET" or a set-id file that holds its layer's number.
func imageOf(architecture string, layers ...string) v1.Image {
	img := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture}))
	for i, layer := range layers {
		var data bytes.Buffer
		archive := tar.NewWriter(&data)
		for entry := range strings.FieldsSeq(layer) {
			h := &tar.Header{Typeflag: tar.TypeReg, Name: entry, Mode: 0o6755, Size: 1}
			if from, to, ok := strings.Cut(entry, "->"); ok {
				h = &tar.Header{Typeflag: tar.TypeSymlink, Name: from, Linkname: to}
			} else if from, to, ok := strings.Cut(entry, "=>"); ok {
				h = &tar.Header{Typeflag: tar.TypeLink, Name: from, Linkname: to}
			} else if strings.HasSuffix(entry, "/") {
				h = &tar.Header{Typeflag: tar.TypeDir, Name: entry, Mode: 0o2555}
			}
			check(archive.WriteHeader(h))
			must(archive.Write([]byte(fmt.Sprint(i + 1))[:h.Size]))
		}
		check(archive.Close())
		img = must(mutate.AppendLayers(img, static.NewLayer(data.Bytes(), types.OCIUncompressedLayer)))
	}
	return img
}

// list describes all but the folders, and anything that has more than permissions in its mode.
func list(root string) string {
	var found []string
	check(filepath.WalkDir(root, func(path string, e fs.DirEntry, err error) error {
		name, mode := strings.TrimPrefix(path, root+"/"), must(e.Info()).Mode()
		switch {
		case mode&(fs.ModeSetuid|fs.ModeSetgid) != 0:
			found = append(found, name+":set-id")
		case mode&fs.ModeSymlink != 0:
			found = append(found, name+"->")
		case !mode.IsDir():
			found = append(found, name+":"+string(must(os.ReadFile(path))))
		}
		return err
	}))
	return strings.Join(found, " ")
}

func unpackInto(t *testing.T, img v1.Image) (string, error) {
	root := filepath.Join(t.TempDir(), "root")
	return root, unpack(t.Context(), img, must(img.ConfigFile()).RootFS.DiffIDs, root)
}

func TestLayersApplyInOrder(t *testing.T) {
	for want, layers := range map[string][]string{
		"d/a:2 d/b:1":           {"d/ d/a d/b", "d/ d/a"},
		"b:1":                   {"a b d/x", ".wh.a .wh.d .wh.none b/.wh.x"},
		"a:2":                   {"a", "a .wh.a"},
		"d/after:2 d/e/early:2": {"d/old d/e/old", "d/e/early d/.wh..wh..opq d/after"},
		"a/x:2 d:2":             {"a d/x", "a/ a/x d"},
		"a:2 b:1":               {"a b=>a", "a"},
		"a:1 link:2":            {"a link->a", "link"},
		"lib-> usr/lib/x:2":     {"usr/lib/ lib->/usr/lib", "lib/x"},
	} {
		if root, err := unpackInto(t, imageOf(platform.Architecture, layers...)); err != nil || list(root) != want {
			t.Errorf("%q gave %q, %v; want %q", layers, list(root), err, want)
		}
	}
}

func TestNothingOutsideTheRootChanges(t *testing.T) {
	outside := t.TempDir()
	kept := filepath.Join(outside, "kept")
	check(os.WriteFile(kept, []byte("0"), 0o600))
	for _, way := range []string{outside, strings.Repeat("../", 20) + outside} {
		for layer, refusal := range map[string]string{
			"OUT/new OUT/kept OUT/ OUT/folder/":      "",
			"link->OUT link/new link/kept link/":     "",
			"link->OUT/kept link":                    "",
			"a->b b->OUT a/new":                      "",
			"OUT/.wh.kept OUT/.wh..wh..opq":          "",
			"link->OUT link/.wh.kept":                "",
			"link->OUT link/.wh..wh..opq":            "",
			"link->OUT/kept same=>link same":         "",
			"same=>OUT/kept":                         "hard link",
			"link->OUT same=>link/kept":              "hard link",
			".wh...":                                 "names no file",
			"d/.wh.":                                 "names no file",
			"loop->loop loop/new":                    "too many levels",
			".->OUT ..->OUT new ../new ../../escape": "",
		} {
			root, err := unpackInto(t, imageOf(platform.Architecture, strings.ReplaceAll(layer, "OUT", way)))
			if (err == nil) != (refusal == "") || !strings.Contains(fmt.Sprint(err), refusal) {
				t.Errorf("%s: %v; want %q", layer, err, refusal)
			}
			info := must(os.Stat(kept))
			if list(outside) != "kept:0" || info.Mode() != 0o600 || info.Sys().(*syscall.Stat_t).Nlink != 1 ||
				len(must(os.ReadDir(outside))) != 1 || len(must(os.ReadDir(filepath.Dir(root)))) != 1 {
				t.Fatalf("%s by way of %s left %q outside", layer, way, list(outside))
			}
		}
	}
}

func TestAnImageMustBeWhatItSaysAndWithinTheLimits(t *testing.T) {
	other := must(imageOf(platform.Architecture, "b").ConfigFile()).RootFS.DiffIDs
	if err := unpack(t.Context(), imageOf(platform.Architecture, "a"), other, t.TempDir()+"/root"); !strings.Contains(fmt.Sprint(err), "digest") {
		t.Errorf("another layer than the configuration's: %v", err)
	}
	usual := limits
	defer func() { limits = usual }()
	limits.entries = 2
	if _, err := unpackInto(t, imageOf(platform.Architecture, "a b", "c")); !strings.Contains(fmt.Sprint(err), "limit") {
		t.Errorf("three entries: %v", err)
	}
	for bytes, fits := range map[int64]bool{2: true, 1: false} {
		limits.bytes = bytes
		img := imageOf(platform.Architecture, "a b")
		if _, err := unpackInto(t, img); (err == nil) != fits {
			t.Errorf("two entries of one byte, with room for %d: %v", bytes, err)
		}
	}
}

// fetches checks each reference's files, or a part of its error.
func fetches(t *testing.T, cache, scope string, want map[string]string) {
	t.Helper()
	for reference := range want {
		set, _, err := Fetch(t.Context(), cache, reference, scope)
		if err == nil && list(Root(set)) != want[reference] || err != nil && !strings.Contains(err.Error(), want[reference]) {
			t.Errorf("%s: %v; want %q", reference, err, want[reference])
		}
	}
}

func TestLayoutsAndArchives(t *testing.T) {
	dir, cache := t.TempDir(), t.TempDir()
	one, two := imageOf(platform.Architecture, "one"), imageOf(platform.Architecture, "two")
	check(must(layout.Write(dir+"/single", empty.Index)).AppendImage(one))
	both := must(layout.Write(dir+"/both", empty.Index))
	for tag, img := range map[string]v1.Image{"v1": one, "v2": two} {
		check(both.AppendImage(img, layout.WithAnnotations(map[string]string{tagAnnotations[0]: tag})))
	}
	check(tarball.MultiWriteToFile(dir+"/both.tar", map[name.Tag]v1.Image{must(name.NewTag("app:1")): one, must(name.NewTag("app:2")): two}))
	check(tarball.WriteToFile(dir+"/foreign.tar", must(name.NewTag("app:1")), imageOf("mips")))
	var packed bytes.Buffer
	deflater := gzip.NewWriter(&packed)
	check(tarball.Write(must(name.NewTag("app:3")), imageOf(platform.Architecture, "three"), deflater))
	check(deflater.Close())
	check(os.WriteFile(dir+"/app.tgz", packed.Bytes(), 0o600))
	fetches(t, cache, "job", map[string]string{
		dir + "/single": "one:1", dir + "/both:v2": "two:1", dir + "/both": `one of ["v1" "v2"]`, dir + "/both:v3": `no tag "v3"`,
		dir + "/both.tar:app:2": "two:1", dir + "/both.tar": "PATH:NAME:TAG", dir + "/app.tgz": "three:1",
		dir + "/foreign.tar": "built for linux/mips", dir + "/none": "no such file", dir: "not an OCI layout",
	})
	if items := must(os.ReadDir(cache + "/items")); len(items) != 3 {
		t.Errorf("three images take %d copies", len(items))
	}
}

func TestARegistryIsAskedOnceForEachJob(t *testing.T) {
	var down atomic.Bool
	var manifests atomic.Int32
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusInsufficientStorage)
			return
		} else if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/manifests/") {
			manifests.Add(1)
		}
		inner.ServeHTTP(w, r)
	}))
	defer server.Close()
	t.Setenv("HOME", t.TempDir())
	app, cache := server.Listener.Addr().String()+"/app", t.TempDir()
	first := imageOf(platform.Architecture, "first")
	check(remote.Write(must(name.ParseReference(app)), first))
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() { fetches(t, cache, "job 1", map[string]string{app: "first:1"}) })
	}
	if all.Wait(); manifests.Load() != 1 {
		t.Errorf("four tasks asked %d times", manifests.Load())
	}

	on := func(architecture, layer string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: imageOf(architecture, layer), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}}
	}
	check(remote.WriteIndex(must(name.ParseReference(app)), mutate.AppendManifests(empty.Index, on("mips", "foreign"), on(platform.Architecture, "second"))))
	check(remote.WriteIndex(must(name.ParseReference(app+":foreign")), mutate.AppendManifests(empty.Index, on("mips", "foreign"))))
	pinned := app + "@" + must(first.Digest()).String()
	fetches(t, cache, "job 1", map[string]string{app: "first:1", pinned: "first:1"})
	fetches(t, cache, "job 2", map[string]string{app: "second:1", app + ":foreign": "built for linux/mips", app + ":none": "does not have it"})

	down.Store(true)
	fetches(t, cache, "job 3", map[string]string{pinned: "first:1"})
	if _, _, err := Fetch(t.Context(), cache, app, "job 3"); !artifact.Transient(err) {
		t.Errorf("a registry's fault does not pass: %v", err)
	}
	check(artifact.Expire(cache, nil, 0, 0))
	if items := must(os.ReadDir(cache + "/items")); len(items) > 0 {
		t.Errorf("%d images did not expire", len(items))
	}
}
