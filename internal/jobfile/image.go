package jobfile

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/yamlfile"
)

func imageOf(s *spec) *heddlev1.Image {
	if s.Image == nil {
		s.Image = &heddlev1.Image{}
	}
	return s.Image
}

// setImage takes a name in a registry, or a path. With no text, the job has no image.
func setImage(s *spec, text string) (err error) {
	if text == "" {
		s.Image = nil
		return nil
	}
	if file, ok := imagePath(text); ok {
		if imageOf(s).Reference, err = AbsolutePath(file); err != nil {
			return fmt.Errorf("finding the image %s: %w", text, err)
		}
		return nil
	}
	reference := strings.TrimPrefix(text, "docker://")
	// The parser would take any one word for a repository, a flag too.
	if _, err := name.ParseReference(reference); err != nil || strings.HasPrefix(reference, "-") {
		return fmt.Errorf("%q is not an image's name; write [REGISTRY/]NAME[:TAG][@sha256:HEX] with NAME in lower case, or a path that starts with ./ or /", text)
	}
	imageOf(s).Reference = reference
	return nil
}

// setNoEntrypoint gives no image to a job that only spells out the default.
func setNoEntrypoint(s *spec, text string) error {
	on, err := yamlfile.ParseBool(text)
	if on || s.Image != nil {
		imageOf(s).NoEntrypoint = on
	}
	return err
}

// imagePath goes by the text alone, since the file need only exist on the nodes. It knows the prefixes of skopeo and podman.
func imagePath(text string) (string, bool) {
	for _, prefix := range []string{"oci:", "docker-archive:"} {
		if file, ok := strings.CutPrefix(text, prefix); ok {
			return file, true
		}
	}
	isArchive := func(suffix string) bool { return strings.HasSuffix(text, suffix) }
	return text, strings.ContainsAny(text[:1], "/.~") || slices.ContainsFunc([]string{".tar", ".tar.gz", ".tgz"}, isArchive)
}

// AddMount adds one that is written as SOURCE[:TARGET][:ro].
func AddMount(s *heddlev1.JobSpec, text string) (err error) {
	if err := checkText(text); err != nil {
		return err
	}
	paths, readOnly := strings.CutSuffix(text, ":ro")
	if !readOnly {
		paths = strings.TrimSuffix(paths, ":rw")
	}
	source, target, hasTarget := strings.Cut(paths, ":")
	if source == "" || hasTarget && (!path.IsAbs(target) || strings.Contains(target, ":")) {
		return fmt.Errorf("%q is not of the form SOURCE[:TARGET][:ro], with an absolute TARGET", text)
	}
	if source, err = AbsolutePath(source); err != nil {
		return fmt.Errorf("finding the source of the mount %s: %w", text, err)
	}
	image := imageOf(s)
	image.Mounts = append(image.Mounts, &heddlev1.Mount{Source: source, Target: target, ReadOnly: readOnly})
	return nil
}

// FormatMount spells a mount as AddMount reads it.
func FormatMount(m *heddlev1.Mount) string {
	text := m.Source + ":" + cmp.Or(m.Target, m.Source)
	if m.ReadOnly {
		text += ":ro"
	}
	return text
}
