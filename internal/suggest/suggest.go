package suggest

import (
	"fmt"
	"strings"

	"github.com/hbollon/go-edlib"
)

// Closest returns the known word nearest to word, or "" if none is near. A swap of neighbours is one edit.
func Closest(word string, known []string) string {
	word = strings.ToLower(word)
	best, bestDistance := "", min(len(word)/3+2, len(word), 4)
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		distance := edlib.OSADamerauLevenshteinDistance(word, lower)
		if min(len(word), len(lower)) >= 3 && (strings.HasPrefix(word, lower) || strings.HasPrefix(lower, word)) {
			distance = min(distance, 2)
		}
		if distance < bestDistance || distance == bestDistance && best != "" && candidate < best {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// Unknown returns the error for a word that is none of the known ones. It
// names the likely word, or else all of them if they are few.
func Unknown(what, word string, known []string) error {
	if closest := Closest(word, known); closest != "" {
		return fmt.Errorf("unknown %s %.100q; did you mean %q?", what, word, closest)
	}
	if len(known) > 0 && len(known) <= 8 {
		return fmt.Errorf("unknown %s %.100q; choose from %s", what, word, strings.Join(known, ", "))
	}
	return fmt.Errorf("unknown %s %.100q", what, word)
}
