// The queue of a session, on a fake clock and without a process.

package main

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func newSessions() *sessions { return &sessions{cfg: &config{idle: time.Minute}} }

func TestQueueKeepsItsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ss, ran := newSessions(), make(chan string, 10)
		call := func(ctx context.Context, name string, request sessionRequest) {
			check(t, ss.enqueue(ctx, request, func(c *conversation) {
				if c == nil {
					ran <- name + " withdrawn"
					return
				}
				time.Sleep(time.Second)
				ran <- name
			}))
		}
		shared := sessionRequest{root: "/a"}
		waiting, cancel := context.WithCancel(t.Context())
		call(t.Context(), "first", shared)
		call(waiting, "second", shared)
		call(t.Context(), "third", shared)
		time.Sleep(time.Millisecond)
		call(t.Context(), "fresh", sessionRequest{root: "/a", fresh: true})
		cancel()
		same(t, []string{<-ran, <-ran, <-ran, <-ran}, []string{"second withdrawn", "first", "fresh", "third"})
		synctest.Wait()
		same(t, len(ss.all), 1)
	})
}

func TestResetIsAnItemInTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ss, seen := newSessions(), make(chan string, 10)
		call := func(name string) {
			ctx, cancel := context.WithCancelCause(t.Context())
			check(t, ss.enqueue(ctx, sessionRequest{root: "/a", runID: name, cancel: cancel}, func(c *conversation) {
				defer cancel(nil)
				if c == nil {
					seen <- name + " withdrawn"
					return
				}
				before := c.id
				c.id = name // as if it were being loaded
				c.publish()
				time.Sleep(time.Second)
				seen <- fmt.Sprintf("%s found %q: %v", name, before, context.Cause(ctx))
			}))
		}
		call("one")
		call("two")
		synctest.Wait()
		same(t, ss.reset("/a", ""), []string{"one"})
		time.Sleep(time.Millisecond)
		call("three")
		same(t, []string{<-seen, <-seen, <-seen},
			[]string{"two withdrawn", fmt.Sprintf(`one found "": %v`, errReset), `three found "": <nil>`})
		synctest.Wait()
		same(t, len(ss.all), 1)
	})
}
