package jobfile

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

const digestMark = "#sha256="

var otherDigest = regexp.MustCompile(`(?i)#(md5|sha-?[0-9]*)[=:]`)

// AddArtifact adds one that is written as [NAME=]URL[#sha256=HEX]. A path stands for its file URL.
func AddArtifact(s *heddlev1.JobSpec, text string) (err error) {
	if err := checkText(text); err != nil {
		return err
	}
	a := &heddlev1.Artifact{}
	source, digest, pinned := strings.Cut(strings.TrimSpace(text), digestMark)
	if sum, err := hex.DecodeString(digest); pinned && (err != nil || len(sum) != sha256.Size) {
		return fmt.Errorf("the digest %q is not the 64 hexadecimal digits that sha256sum prints", digest)
	}
	a.Sha256 = strings.ToLower(digest)
	if mark := otherDigest.FindString(source); mark != "" {
		return fmt.Errorf("the artifact has %q, and only %sHEX is understood there", mark, digestMark)
	}
	// An "=" that comes after a slash or a colon belongs to a path or a query.
	if name, rest, ok := strings.Cut(source, "="); ok && !strings.ContainsAny(name, "/:") {
		if a.Name, source = name, rest; name == "" {
			return fmt.Errorf(`%q has no name before its "="`, text)
		}
	}
	if a.Url, err = artifactURL(source); err != nil {
		return err
	}
	s.Artifacts = append(s.Artifacts, a)
	return nil
}

func artifactURL(source string) (string, error) {
	scheme, _, isURL := strings.Cut(source, ":/")
	if source == "" {
		return "", errors.New("the artifact has no URL or path; write it as [NAME=]URL[#sha256=HEX]")
	}
	if !isURL || strings.Contains(scheme, "/") {
		path, err := AbsolutePath(source)
		if err != nil {
			return "", fmt.Errorf("finding the artifact %s: %w", source, err)
		}
		return (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String(), nil
	}
	switch address, err := url.Parse(source); {
	case err != nil:
		// The error's own text has the whole URL, with any password.
		return "", fmt.Errorf("the artifact's URL is not valid: %w", errors.Unwrap(err))
	case address.Scheme != "http" && address.Scheme != "https" && address.Scheme != "file":
		return "", fmt.Errorf("an artifact cannot be fetched by %q; use http, https or file, or a path", scheme)
	case address.Scheme != "file" && address.Host == "":
		return "", fmt.Errorf("%q names no server; write it like %s://HOST/PATH", source, address.Scheme)
	case address.Scheme == "file" && address.Path == "":
		return "", fmt.Errorf("%q names no file; write it like file:///PATH", source)
	case address.Fragment != "":
		return "", fmt.Errorf(`the URL ends with "#%s", and only %sHEX is understood there`, address.Fragment, digestMark)
	}
	return source, nil
}

// FormatArtifact spells an artifact as AddArtifact reads it, but for a password, which it hides.
func FormatArtifact(a *heddlev1.Artifact) string {
	text := a.Url
	if address, err := url.Parse(a.Url); err == nil {
		text = address.Redacted()
	}
	if a.Name != "" {
		text = a.Name + "=" + text
	}
	if a.Sha256 != "" {
		text += digestMark + a.Sha256
	}
	return text
}

// AbsolutePath resolves a path against the working folder. It expands "~", since no shell has seen a job file or --chdir=~/data.
func AbsolutePath(path string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = home + path[1:]
	}
	return filepath.Abs(path)
}
