package approval

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestClocksStandStillWhileAnyCallWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, late := time.Now(), errors.New("late")
		run, endRun := WithTimeout(t.Context(), 10*time.Minute, late)
		defer endRun()
		step, endStep := WithTimeout(run, time.Minute, late)
		defer endStep()
		time.Sleep(20 * time.Second)
		first, second := StopClocks(step), StopClocks(run)
		time.Sleep(time.Hour)
		first()
		if <-step.Done(); time.Since(began) != time.Hour+time.Minute {
			t.Errorf("the step ended after %v", time.Since(began))
		}
		second()
		if <-run.Done(); time.Since(began) != time.Hour+10*time.Minute+40*time.Second {
			t.Errorf("the run ended after %v", time.Since(began))
		}
	})
}
