package netguard

import (
	"context"
	"time"
)

// Pause waits between two tries, and reports whether ctx still allows another.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
