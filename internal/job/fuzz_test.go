package job

import (
	"testing"
)

func FuzzParseArray(f *testing.F) {
	for _, text := range []string{"0-999", "3,17,40-60:2%10", "0-90:3,1-91:3", "2147483647-2147483647", "5-1", "1,1", "7"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ranks, limit, err := ParseArray(text)
		if err != nil {
			return
		}
		if ranks.Len() < 1 || ranks.Len() > MaxArrayTasks || ranks.Spans() > MaxSpans || limit < 0 || ranks.At(ranks.Len()-1) > MaxRank {
			t.Fatalf("%d ranks in %d pieces, with a cap of %d", ranks.Len(), ranks.Spans(), limit)
		}
		again, _, err := ParseArray(ranks.String())
		if err != nil || again.Len() != ranks.Len() {
			t.Fatalf("%s reads back as %s, %v", ranks.Brief(), again.Brief(), err)
		}
		for i := 0; i < ranks.Len(); i += 1 + ranks.Len()/500 {
			rank := ranks.At(i)
			if index, ok := ranks.Index(rank); !ok || index != i || again.At(i) != rank || i > 0 && ranks.At(i-1) >= rank {
				t.Fatalf("rank %d, the number %d of %s, is out of place", rank, i, ranks.Brief())
			}
		}
	})
}
