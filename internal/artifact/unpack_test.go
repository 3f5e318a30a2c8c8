package artifact

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

// member is an archive's entry. For a link, text is its target.
type member struct {
	name string
	kind byte
	text string
}

var (
	formats = []string{"tar", "tar.gz", "zip"}
	packed  = time.Unix(1e9, 0)
)

func pack(t *testing.T, format string, members ...member) string {
	var out bytes.Buffer
	switch format {
	case "tar":
		packTar(t, &out, members)
	case "tar.gz":
		deflated := gzip.NewWriter(&out)
		packTar(t, deflated, members)
		check(t, deflated.Close())
	case "zip":
		archive := zip.NewWriter(&out)
		for _, m := range members {
			header := &zip.FileHeader{Name: m.name, Modified: packed, Method: zip.Deflate}
			header.SetMode(m.header().FileInfo().Mode())
			w, err := archive.CreateHeader(header)
			check(t, err)
			fmt.Fprint(w, m.text)
		}
		check(t, archive.Close())
	}
	return out.String()
}

func (m member) header() *tar.Header {
	h := &tar.Header{Name: m.name, Typeflag: m.kind, Mode: 0o644, ModTime: packed, Linkname: m.text}
	if m.kind == tar.TypeReg {
		h.Size, h.Linkname = int64(len(m.text)), ""
	}
	if strings.HasPrefix(m.text, "#!") {
		h.Mode = 0o4755
	}
	return h
}

func packTar(t *testing.T, to io.Writer, members []member) {
	archive := tar.NewWriter(to)
	for _, m := range members {
		if check(t, archive.WriteHeader(m.header())); m.kind == tar.TypeReg {
			fmt.Fprint(archive, m.text)
		}
	}
	check(t, archive.Close())
}

func archive(t *testing.T, format, content string) *heddlev1.Artifact {
	return &heddlev1.Artifact{Url: onDisk(t, content), Name: "a", Format: format}
}

func TestArchivesKeepFoldersLinksTimesAndTheRightToRun(t *testing.T) {
	for _, format := range formats {
		members := []member{
			{"./", tar.TypeDir, ""},
			{"empty/", tar.TypeDir, ""},
			{"./bin/run", tar.TypeReg, "#!/bin/sh"},
			{"deep/er/data", tar.TypeReg, "replaced"},
			{"deep/er/data", tar.TypeReg, "data"},
			{"bin/soft", tar.TypeSymlink, "../deep/er/data"},
		}
		if format != "zip" {
			members = append(members, member{"hard", tar.TypeLink, "./bin/run"})
		}
		a := newAccount(t)
		dir := a.fetch("1", archive(t, format, pack(t, format, members...)))
		a.holds(dir, "a/bin/soft", "data")
		if format != "zip" {
			a.holds(dir, "a/hard", "#!/bin/sh")
		}
		for name, want := range map[string]fs.FileMode{"bin/run": 0o500, "deep/er/data": 0o400, "empty": fs.ModeDir | 0o700} {
			info, err := os.Stat(filepath.Join(dir, "a", name))
			if check(t, err); info.Mode()&^0o055 != want || !info.IsDir() && !info.ModTime().Equal(packed) {
				t.Errorf("%s: %s has the mode %v and the time %v", format, name, info.Mode(), info.ModTime())
			}
		}
	}
}

func TestAnArchiveOfManyFiles(t *testing.T) {
	var members []member
	for i := range singleSyncs + 1 {
		members = append(members, member{fmt.Sprint(i), tar.TypeReg, fmt.Sprint(i)})
	}
	a := newAccount(t)
	dir := a.fetch("1", archive(t, "tar", pack(t, "tar", members...)))
	for _, m := range members {
		a.holds(dir, "a/"+m.name, m.text)
	}
}

func TestNoArchiveWritesOutsideItsFolder(t *testing.T) {
	for _, format := range formats {
		a := newAccount(t)
		outside := filepath.Dir(a.cache)
		precious := filepath.Join(outside, "precious")
		check(t, os.WriteFile(precious, []byte("intact"), 0o600))
		// From cache/work/DRAFT/item/a.
		const up = "../../../../.."
		for _, members := range [][]member{
			{{up + "/precious", tar.TypeReg, "x"}},
			{{precious, tar.TypeReg, "x"}},
			{{"link", tar.TypeSymlink, outside}, {"link/precious", tar.TypeReg, "x"}},
			{{"link", tar.TypeSymlink, up}, {"link/new", tar.TypeReg, "x"}},
			{{"link", tar.TypeSymlink, up}, {"link/new/", tar.TypeDir, ""}},
			{{"here", tar.TypeSymlink, "."}, {"link", tar.TypeSymlink, "here/" + up}, {"link/new", tar.TypeSymlink, "x"}},
			{{"hard", tar.TypeLink, up + "/precious"}},
			{{"hard", tar.TypeLink, precious}},
			{{"fifo", tar.TypeFifo, ""}},
		} {
			if format != "zip" || members[0].kind != tar.TypeLink {
				_ = a.refuses(archive(t, format, pack(t, format, members...)), false, "unpacking it as "+format)
			}
		}
		dir := a.fetch("1", archive(t, format, pack(t, format, member{"link", tar.TypeSymlink, precious}, member{"link", tar.TypeReg, "x"})))
		a.holds(dir, "a/link", "x")
		a.holds(outside, "precious", "intact")
		if entries, _ := os.ReadDir(outside); len(entries) != 2 {
			t.Errorf("%s: beside the cache there are %v", format, entries)
		}
	}
}

func TestDamagedArchives(t *testing.T) {
	for _, format := range formats {
		whole := pack(t, format, member{"data", tar.TypeReg, strings.Repeat("data", 1000)})
		for _, content := range []string{whole[:len(whole)/2], "<html>Please log in</html>", ""} {
			_ = newAccount(t).refuses(archive(t, format, content), false, "unpacking it as "+format)
		}
	}
	flipped := []byte(pack(t, "tar.gz", member{"data", tar.TypeReg, "data"}))
	flipped[len(flipped)-8] ^= 1
	_ = newAccount(t).refuses(archive(t, "tar.gz", string(flipped)), false, "checksum")
}

func TestLimitsHoldForWhatAnArchiveUnpacksTo(t *testing.T) {
	original := limits
	defer func() { limits = original }()
	limits.bytes, limits.entries = 10_000, 2
	half := strings.Repeat("0", 6000)
	for _, format := range []string{"tar.gz", "zip"} {
		a := newAccount(t)
		_ = a.refuses(archive(t, format, pack(t, format, member{"a", tar.TypeReg, half}, member{"b", tar.TypeReg, half})), false, "larger than the limit")
		folder := member{"a/", tar.TypeDir, ""}
		_ = a.refuses(archive(t, format, pack(t, format, folder, folder, folder)), false, "limit of 2 entries")
		full := member{"a", tar.TypeReg, strings.Repeat("0", 10_000)}
		newAccount(t).fetch("1", archive(t, format, pack(t, format, full, member{"b", tar.TypeReg, ""})))
		_ = a.refuses(archive(t, format, pack(t, format, full, member{"b", tar.TypeReg, "0"})), false, "larger than the limit")
	}
}

func TestAnArchiveThatATaskHasSpoiltIsUnpackedAgain(t *testing.T) {
	content := pack(t, "tar", member{"bin/run", tar.TypeReg, "run"}, member{"conf", tar.TypeReg, "orig"})
	a, wanted := newAccount(t), archive(t, "tar", content)
	wanted.Sha256 = digestOf(content)
	for _, name := range []string{"a/conf", "a/bin/run"} {
		path := filepath.Join(a.fetch("1", wanted), name)
		if check(t, os.Remove(path)); name == "a/conf" {
			check(t, os.WriteFile(path, []byte("mine"), 0o444))
		}
		dir := a.fetch("2", wanted)
		a.holds(dir, "a/conf", "orig")
		a.holds(dir, "a/bin/run", "run")
	}
}
