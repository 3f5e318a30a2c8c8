package startup

import (
	"os"
	"runtime/debug"
	"time"
)

// earlyPercent has the first collection come at 16 MB, where Go's own pace has it at 4.
const earlyPercent = 400

func init() {
	if os.Getenv("GOGC") != "" {
		return
	}
	usual := debug.SetGCPercent(earlyPercent)
	time.AfterFunc(time.Second, func() {
		// A daemon may have chosen its own pace by now.
		if chosen := debug.SetGCPercent(usual); chosen != earlyPercent {
			debug.SetGCPercent(chosen)
		}
	})
}
